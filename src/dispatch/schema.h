/* The schema of an op: the names of its operands, and the name, type and place of each attribute.
 */
#ifndef NT_DISPATCH_SCHEMA_H
#define NT_DISPATCH_SCHEMA_H

#include "expr/expr.h"

typedef struct {
    const char *text; /* not terminated */
    int length;
    bool is_optional;
} nt_operand_name;

/* From a descriptor's `inputs` or `outputs`. False if the op has no such operand. */
bool nt_name_of_operand(const char *names, int index, nt_operand_name *name);

typedef enum {
    NT_ATTRIBUTE_INTEGER, /* of any size, or a bool or an enum */
    NT_ATTRIBUTE_DOUBLE,
    NT_ATTRIBUTE_INTS,       /* an array of int */
    NT_ATTRIBUTE_EXPRESSION, /* only as the first member; whoever copies it retains it */
    NT_ATTRIBUTE_BYTES,      /* anything else; a struct must have no padding */
} nt_attribute_type;

typedef struct {
    const char *name; /* NULL ends a schema */
    nt_attribute_type type;
    uint16_t offset, bytes;
} nt_attribute;

/* In a descriptor: the struct of its attributes, and up to six members that describe the call.
 * Those are part of a plan's key, and rewrites may read them. Leave out what changes from step to
 * step, such as a random state: every run of a plan then takes it from the recorded op. */
#define NT_ATTRS(type, ...)                                                             \
    .attrs_bytes = sizeof(type), .attributes = (const nt_attribute[]) {                 \
        NT_SEVENTH(__VA_ARGS__, NT_MEMBERS_6, NT_MEMBERS_5, NT_MEMBERS_4, NT_MEMBERS_3, \
                   NT_MEMBERS_2, NT_MEMBERS_1, )                                        \
        (type, __VA_ARGS__), { 0 }                                                      \
    }

/* clang-format off */
#define NT_SEVENTH(a, b, c, d, e, f, g, ...) g
#define NT_MEMBERS_1(type, member)                                                                \
    {#member, NT_TYPE_OF(((type *)0)->member), offsetof(type, member), sizeof(((type *)0)->member)}
#define NT_MEMBERS_2(type, member, ...) NT_MEMBERS_1(type, member), NT_MEMBERS_1(type, __VA_ARGS__)
#define NT_MEMBERS_3(type, member, ...) NT_MEMBERS_1(type, member), NT_MEMBERS_2(type, __VA_ARGS__)
#define NT_MEMBERS_4(type, member, ...) NT_MEMBERS_1(type, member), NT_MEMBERS_3(type, __VA_ARGS__)
#define NT_MEMBERS_5(type, member, ...) NT_MEMBERS_1(type, member), NT_MEMBERS_4(type, __VA_ARGS__)
#define NT_MEMBERS_6(type, member, ...) NT_MEMBERS_1(type, member), NT_MEMBERS_5(type, __VA_ARGS__)
#define NT_TYPE_OF(value)                                                                         \
    _Generic((value), _Bool: NT_ATTRIBUTE_INTEGER, int: NT_ATTRIBUTE_INTEGER,                     \
             unsigned: NT_ATTRIBUTE_INTEGER, int64_t: NT_ATTRIBUTE_INTEGER,                       \
             double: NT_ATTRIBUTE_DOUBLE, int *: NT_ATTRIBUTE_INTS,                       \
             const nt_expr *: NT_ATTRIBUTE_EXPRESSION, default: NT_ATTRIBUTE_BYTES)
/* clang-format on */

#endif
