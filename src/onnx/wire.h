/* Protobuf's wire format. Nothing is copied, and bytes that break the format set NT_ERROR_FORMAT.
 */
#ifndef NT_ONNX_WIRE_H
#define NT_ONNX_WIRE_H

#include "novatorch/core.h"

/* A message or a string. `at` is NULL for one that is absent, which reads as empty. */
typedef struct {
    const uint8_t *at;
    size_t bytes;
} nt_span;

typedef enum {
    NT_WIRE_VARINT = 0,
    NT_WIRE_64_BITS = 1,
    NT_WIRE_SPAN = 2,
    NT_WIRE_32_BITS = 5
} nt_wire_type;

typedef struct {
    nt_span rest; /* of the message */
    nt_wire_type type;
    uint64_t bits; /* of a number */
    nt_span span;
} nt_field;

/* Moves on to the next field with that number. False at the end, or after an error. */
bool nt_wire_next(nt_field *field, int number);

#define NT_WIRE_EACH(field, message, number) \
    for (nt_field field = {.rest = (message)}; nt_wire_next(&(field), number);)

int nt_wire_count(nt_span message, int number);
/* The last field with that number, which is the one that counts; zeros if there is none. */
nt_field nt_wire_find(nt_span message, int number);

static inline nt_span nt_wire_span(nt_span message, int number) {
    return nt_wire_find(message, number).span;
}

static inline int64_t nt_wire_integer(nt_span message, int number) {
    return (int64_t)nt_wire_find(message, number).bits;
}

/* Counts the numbers of a repeated field, packed or not. Unless `items` is NULL, it also stores
 * the low `item_bytes` of each there. */
size_t nt_wire_numbers(nt_span message, int number, nt_wire_type type, void *items,
                       size_t item_bytes);

bool nt_span_is(nt_span span, const char *text);

/* The arguments of "%.*s" for a message. */
#define NT_SPAN_TEXT(span) \
    (int)((span).bytes < 200 ? (span).bytes : 200), (span).at ? (const char *)(span).at : ""

#endif
