/* Pointwise expressions: the one form in which an eager op, its gradient, a text formula and an
 * optimizer's update reach a back end. */
#ifndef NT_EXPR_EXPR_H
#define NT_EXPR_EXPR_H

#include "base/object.h"
#include "novatorch/pointwise.h"

#define NT_EXPR_MAX_INPUTS 24
#define NT_EXPR_MAX_RESULTS 8
#define NT_EXPR_MAX_NODES 250

typedef enum {
    NT_TAKES_FLOAT,
    NT_TAKES_ANY,
    NT_TAKES_NUMERIC,
    NT_TAKES_INTEGER,
    NT_TAKES_TEST,
    NT_TAKES_SELECT
} nt_primitive_dtypes;

/* A primitive has up to four formulas: form 0 is its value, and form 1 + i the gradient of operand
 * i. */
#define NT_PRIMITIVE_FORMS 4

/* The names that a formula may use, in the order of a node's arguments. */
enum { NT_SLOT_A, NT_SLOT_B, NT_SLOT_C, NT_SLOT_Y, NT_SLOT_G, NT_SLOT_COUNT };

typedef struct {
    const char *name;
    int arity;
    nt_primitive_dtypes takes;
    const char *formulas[NT_PRIMITIVE_FORMS]; /* as written in the table; NULL past the arity */
} nt_primitive_info;

extern const nt_primitive_info nt_primitives[NT_PRIMITIVE_COUNT];

typedef enum { NT_NODE_INPUT, NT_NODE_CONSTANT, NT_NODE_CALL } nt_node_kind;

#define NT_NO_ARGUMENT 0xff

/* A call converts its arguments to `compute`, evaluates the formula, and converts the result to
 * `dtype`: integers wrap, a float is cut towards zero, and anything not zero is true. One exception
 * keeps fused work exact and cheap: a float16 or bfloat16 value stays a float, unrounded, unless
 * the primitive is `identity` or it is stored. Where `dtype` is one of those two, a back end may
 * use a function that is accurate only to that dtype. Gradient forms compute only in floats. */
typedef struct {
    uint8_t kind;    /* nt_node_kind */
    uint8_t dtype;   /* nt_dtype of its value; for an input, of that operand */
    uint8_t compute; /* NT_FLOAT32, NT_FLOAT64 or NT_INT64; a call only */
    uint8_t form;
    uint16_t primitive;
    uint8_t arguments[NT_SLOT_COUNT]; /* earlier nodes; NT_NO_ARGUMENT for a name left unused */
    uint8_t unused[5];                /* zero, since nodes are compared as bytes */
    union {
        double real;     /* a constant of dtype NT_FLOAT64 */
        int64_t integer; /* a constant of dtype NT_INT64 */
    } value;
} nt_expr_node;

/* The head of something that a back end made from an expression, in one block from malloc. */
typedef struct nt_compiled_expr {
    struct nt_compiled_expr *next;
} nt_compiled_expr;

/* Equal expressions are one object, so its address is a key for as long as it is retained. Node i,
 * for i < input_count, is input i, which no result needs to use. Every other node is used. */
typedef struct nt_expr {
    nt_object object;
    int input_count, result_count, node_count;
    uint8_t results[NT_EXPR_MAX_RESULTS];
    const nt_expr_node *nodes;
    /* These are made on demand, and die with it. */
    _Atomic(struct nt_derivative *) derivatives[NT_EXPR_MAX_INPUTS];
    _Atomic(nt_compiled_expr *) compiled;
} nt_expr;

/* Whether it only passes its one input on, converting the dtype or not. */
static inline bool nt_expr_is_cast(const nt_expr *expr) {
    const nt_expr_node *last = &expr->nodes[expr->node_count - 1];
    return expr->input_count == 1 && expr->result_count == 1 &&
           (expr->node_count == 1 || (expr->node_count == 2 && last->kind == NT_NODE_CALL &&
                                      last->primitive == NT_PRIMITIVE_identity));
}

#endif
