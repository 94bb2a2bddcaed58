#include "onnx/wire.h"

#include <string.h>

static bool broken(void) {
    return nt_fail(NT_ERROR_FORMAT, "it is cut short, damaged, or no ONNX model");
}

static bool take_bytes(nt_span *from, uint64_t bytes, nt_span *taken) {
    if (bytes > from->bytes) return broken();
    *taken = (nt_span){from->at, (size_t)bytes};
    *from = (nt_span){from->at + bytes, from->bytes - (size_t)bytes};
    return true;
}

static bool take_number(nt_span *from, nt_wire_type type, uint64_t *bits) {
    nt_span taken = {0};
    *bits = 0;
    if (type == NT_WIRE_32_BITS || type == NT_WIRE_64_BITS) {
        if (!take_bytes(from, type == NT_WIRE_32_BITS ? 4 : 8, &taken)) return false;
        for (size_t i = 0; i < taken.bytes; i++) *bits |= (uint64_t)taken.at[i] << 8 * i;
        return true;
    }
    for (int shift = 0; shift < 64 && from->bytes > 0; shift += 7) {
        const uint8_t byte = *from->at++;
        from->bytes--;
        *bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return broken();
}

bool nt_wire_next(nt_field *field, int number) {
    if (nt_failed()) return false;
    while (field->rest.bytes > 0) {
        uint64_t tag;
        if (!take_number(&field->rest, NT_WIRE_VARINT, &tag)) return false;
        const nt_wire_type type = field->type = (nt_wire_type)(tag & 7);
        if (tag < 8 || (type > NT_WIRE_SPAN && type != NT_WIRE_32_BITS)) return broken();
        field->span = (nt_span){0};
        if (!take_number(&field->rest, type, &field->bits) ||
            (type == NT_WIRE_SPAN && !take_bytes(&field->rest, field->bits, &field->span)))
            return false;
        if (tag >> 3 == (uint64_t)number) return true;
    }
    return false;
}

int nt_wire_count(nt_span message, int number) {
    int count = 0;
    NT_WIRE_EACH(field, message, number) count++;
    return count;
}

nt_field nt_wire_find(nt_span message, int number) {
    nt_field last = {0};
    NT_WIRE_EACH(field, message, number) last = field;
    return last;
}

size_t nt_wire_numbers(nt_span message, int number, nt_wire_type type, void *items,
                       size_t item_bytes) {
    size_t count = 0;
    NT_WIRE_EACH(field, message, number) {
        if (field.type != type && field.type != NT_WIRE_SPAN) return broken();
        for (bool single = field.type == type; single || field.span.bytes > 0; single = false) {
            if (!single && !take_number(&field.span, type, &field.bits)) return 0;
            if (items) memcpy((char *)items + count * item_bytes, &field.bits, item_bytes);
            count++;
        }
    }
    return count;
}

bool nt_span_is(nt_span span, const char *text) {
    return span.bytes == strlen(text) &&
           (span.bytes == 0 || memcmp(span.at, text, span.bytes) == 0);
}
