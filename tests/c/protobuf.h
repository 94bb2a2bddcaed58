/* Protobuf from text, so that a test can spell an ONNX model. A field is its number and then
 * `=integer`, `~float`, `'text'` or `{fields}`. Any other character stands for itself. */
#ifndef NT_TESTS_PROTOBUF_H
#define NT_TESTS_PROTOBUF_H

#include <ctype.h>
#include <stdlib.h>

#include "base/object.h"
#include "base/text.h"
#include "check.h"

#define MODEL(opset, graph) "8{2=" #opset "} 7{" graph "}"
#define NODE(type, fields) "1{4'" #type "' " fields "} "
#define INT_ATTRIBUTE(name, value) "5{1'" #name "' 20=2 3=" #value "} "
#define INTS_ATTRIBUTE(name, values) "5{1'" #name "' 20=7 " values "} "
#define GRAPH_ATTRIBUTE(name, graph) "5{1'" #name "' 20=5 6{" graph "}} "
#define INITIALIZER(name, fields) "5{8'" #name "' " fields "} "
#define INPUT(name, sizes) "11{1'" #name "' 2{1{1=1 2{" sizes "}}}} "
#define OUTPUT(name) "12{1'" #name "'} "

static inline void add_varint(nt_text *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) nt_text_add(out, &(char){(char)(value | 0x80)}, 1);
    nt_text_add(out, &(char){(char)value}, 1);
}

static inline void add_span(nt_text *out, uint64_t number, const char *data, size_t bytes) {
    add_varint(out, number << 3 | 2);
    add_varint(out, bytes);
    if (bytes) nt_text_add(out, data, bytes);
}

/* Returns where the fields end. */
static inline const char *add_fields(nt_text *out, const char *at) {
    while (*at && *at != '}') {
        char *end = (char *)at;
        const uint64_t number = isdigit((unsigned char)*at) ? strtoull(at, &end, 10) : 0;
        if (end == at) {
            if (*at != ' ') nt_text_add(out, at, 1);
            end++;
        } else if (*end == '=') {
            add_varint(out, number << 3);
            add_varint(out, (uint64_t)strtoll(end + 1, &end, 10));
        } else if (*end == '~') {
            add_varint(out, number << 3 | 5);
            const float value = strtof(end + 1, &end);
            nt_text_add(out, (const char *)&value, sizeof value);
        } else if (*end == '\'') {
            const size_t length = strcspn(++end, "'");
            add_span(out, number, end, length);
            end += length + (end[length] != '\0');
        } else if (*end == '{') {
            nt_text inner = {0};
            end = (char *)add_fields(&inner, end + 1);
            add_span(out, number, inner.str, inner.length);
            nt_text_free(&inner);
            end += *end != '\0';
        }
        at = end;
    }
    return at;
}

static inline nt_onnx *model_from(const char *text, nt_device device) {
    nt_text bytes = {0};
    add_fields(&bytes, text);
    /* Of the exact size, so that ASan sees a read past the end. */
    char *exact = bytes.length ? nt_allocate(bytes.length, 1) : NULL;
    nt_onnx *model =
        nt_onnx_parse(exact ? memcpy(exact, bytes.str, bytes.length) : NULL, bytes.length, device);
    free(exact);
    nt_text_free(&bytes);
    return model;
}

/* clang-format off */
/* y = relu(x @ w + b), reshaped to [-1] by a shape that nodes compute. */
#define LINEAR_MODEL MODEL(17,                                                                     \
    INPUT(x, "1{2'batch'} 1{1=2}") OUTPUT(y)                                                       \
    INITIALIZER(fc.weight, "2=1 1=2 1=2 4~1 4~-1 4~2 4~0.5") INITIALIZER(fc.bias, "2=1 1=2 4~0 4~1") \
    NODE(MatMul, "1'x' 1'fc.weight' 2'p'") NODE(Add, "1'p' 1'fc.bias' 2's'") NODE(Relu, "1's' 2'r'") \
    NODE(Shape, "1'r' 2'shape'") NODE(ReduceProd, "1'shape' 2'count'")                             \
    NODE(Reshape, "1'r' 1'count' 2'y'"))
/* clang-format on */

#endif
