/* The pointwise table as data. */
#include <ctype.h>
#include <string.h>

#include "expr/builder.h"

/* Stringified here: one macro deeper, isnan would reach NVRTC as the host's builtin. */
#define UNARY(name, takes, value, da) {#name, 1, NT_TAKES_##takes, {#value, #da}},
#define BINARY(name, takes, value, da, db) {#name, 2, NT_TAKES_##takes, {#value, #da, #db}},
#define TERNARY(name, takes, value, da, db, dc) \
    {#name, 3, NT_TAKES_##takes, {#value, #da, #db, #dc}},

const nt_row_info nt_rows[NT_ROW_COUNT] = {NT_UNARY_ROWS(UNARY) NT_BINARY_ROWS(BINARY)
                                               NT_TERNARY_ROWS(TERNARY)};

nt_row nt_row_named(const char *name) {
    for (nt_row row = 0; name && row < NT_ROW_COUNT; row++)
        if (strcmp(nt_rows[row].name, name) == 0) return row;
    return NT_ROW_COUNT;
}

unsigned nt_formula_slots(const char *formula) {
    static const char letters[NT_SLOT_COUNT + 1] = "abcyg";
    unsigned slots = 0;
    for (const char *at = formula; *at;) {
        size_t length = 0;
        while (isalnum((unsigned char)at[length]) || at[length] == '_') length++;
        const char *letter = length == 1 ? strchr(letters, *at) : NULL;
        if (letter) slots |= 1U << (letter - letters);
        at += length ? length : 1;
    }
    return slots;
}
