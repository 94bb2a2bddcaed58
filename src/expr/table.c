/* The pointwise table as data. */
#include <ctype.h>
#include <string.h>

#include "expr/builder.h"

/* Stringified here: one macro deeper, isnan would reach NVRTC as the host's builtin. */
#define UNARY(name, takes, value, da) {#name, 1, NT_TAKES_##takes, {#value, #da}},
#define BINARY(name, takes, value, da, db) {#name, 2, NT_TAKES_##takes, {#value, #da, #db}},
#define TERNARY(name, takes, value, da, db, dc) \
    {#name, 3, NT_TAKES_##takes, {#value, #da, #db, #dc}},

const nt_primitive_info nt_primitives[NT_PRIMITIVE_COUNT] = {
    NT_UNARY_PRIMITIVES(UNARY) NT_BINARY_PRIMITIVES(BINARY) NT_TERNARY_PRIMITIVES(TERNARY)};

nt_primitive nt_primitive_named(const char *name) {
    for (nt_primitive primitive = 0; name && primitive < NT_PRIMITIVE_COUNT; primitive++)
        if (strcmp(nt_primitives[primitive].name, name) == 0) return primitive;
    return NT_PRIMITIVE_COUNT;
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
