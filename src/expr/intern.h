/* The table that makes equal expressions one object. */
#ifndef NT_EXPR_INTERN_H
#define NT_EXPR_INTERN_H

#include "expr/expr.h"

/* It is compared as bytes, up to its last node. */
typedef struct {
    uint8_t results[NT_EXPR_MAX_RESULTS];
    int32_t input_count, result_count;
    nt_expr_node nodes[NT_EXPR_MAX_NODES];
} nt_expr_key;

/* The expression belongs to the current scope. NULL after an error. */
const nt_expr *nt_intern(const nt_expr_key *key, int node_count);

#endif
