/* Makes expressions: node by node, from text, or as the derivative of another. */
#ifndef NT_EXPR_BUILDER_H
#define NT_EXPR_BUILDER_H

#include "expr/expr.h"
#include "tensor/dtype.h"

/* The functions below return the number of a node. After an error it is 0 and means nothing. */
typedef struct {
    const char *op; /* for messages */
    int input_count, node_count;
    nt_expr_node nodes[NT_EXPR_MAX_NODES];
    uint8_t ranks[NT_EXPR_MAX_NODES]; /* nt_operand_rank */
} nt_builder;

void nt_builder_init(nt_builder *builder, const char *op);
/* Inputs come before all other nodes. */
int nt_builder_input(nt_builder *builder, nt_dtype dtype, nt_operand_rank rank);
int nt_builder_real(nt_builder *builder, double value);
int nt_builder_integer(nt_builder *builder, int64_t value);
/* The primitive's value, with its checks and PyTorch's promotion. */
int nt_builder_call(nt_builder *builder, nt_primitive primitive, const int *arguments);
int nt_builder_cast(nt_builder *builder, int node, nt_dtype dtype);
/* A node as it is, with no checks. An equal one is reused. */
int nt_builder_add(nt_builder *builder, nt_expr_node node, nt_operand_rank rank);
/* The steps of an expression, on the nodes `inputs`. `results` gets the node of each result. */
void nt_builder_inline(nt_builder *builder, const nt_expr *expr, const int *inputs, int *results);
/* The dtype of a tensor that holds the node. */
nt_dtype nt_builder_dtype(const nt_builder *builder, int node);

/* Drops what the results do not use. With `sources`, unused inputs go too, and it gets the old
 * number of each that stays. The expression belongs to the current scope. NULL after an error. */
const nt_expr *nt_builder_finish(nt_builder *builder, const int *results, int result_count,
                                 uint8_t *sources);

/* The node, with its arguments where they have moved to. */
static inline nt_expr_node nt_renumbered(nt_expr_node node, const uint8_t *moved_to) {
    for (int slot = 0; node.kind == NT_NODE_CALL && slot < NT_SLOT_COUNT; slot++)
        if (node.arguments[slot] != NT_NO_ARGUMENT)
            node.arguments[slot] = moved_to[node.arguments[slot]];
    return node;
}

#define NT_MAX_NAMES 64

/* What the names in a text stand for. The names point into the caller's strings. */
typedef struct {
    int count;
    struct {
        const char *text;
        size_t length;
        int node;
    } items[NT_MAX_NAMES];
} nt_names;

/* Takes names with spaces between, for nodes 0, 1, ...; there must be `expected` of them. */
bool nt_names_init(nt_names *names, const char *op, const char *text, int expected);
/* The language is described at nt_evaluate. */
int nt_parse_formula(nt_builder *builder, const char *text, nt_names *names);
/* "name = formula; ...". Each assignment changes or adds to `names`. */
void nt_parse_assignments(nt_builder *builder, const char *text, nt_names *names);

/* A bit for each NT_SLOT_ that a formula of the table names. */
unsigned nt_formula_slots(const char *formula);

/* In `sources`, these follow the numbers of the expression's own inputs. */
enum { NT_SOURCE_RESULT, NT_SOURCE_GRADIENT };

/* The gradient of one input of an expression with one result. It has the shape of that result. */
typedef struct nt_derivative {
    const nt_expr *expr;                     /* NULL if it is the result's gradient, unchanged */
    uint8_t sources[NT_EXPR_MAX_INPUTS + 2]; /* of each of its inputs */
} nt_derivative;

/* Lives as long as the expression. NULL after an error. */
const nt_derivative *nt_expr_derivative(const nt_expr *expr, int input);

#endif
