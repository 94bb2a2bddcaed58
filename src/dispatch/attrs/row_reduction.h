/* nt_op_row_reduction, which only rewrites make: nt_op_pointwise over [rows, width], with sums
 * along either side, and whose expression may use the sums of its own rows.
 *
 * Every operand is on the host or of that shape, with a column stride of 0 or 1. A summed output
 * has stride 0 along the side that its result is summed over, in float32. Any other with column
 * stride 0 has one value a row. An input may be the very array of a row sum, if no row sum up to
 * that one depends on it.
 *
 * After the expression's inputs may come indices, each int64 [rows]. An operand that has one is a
 * table [any, width, 1], whose third dimension keeps it from counting as any other operand. Row r
 * of such an input is the table's row index[r]. Such an output is float32, and that row is added
 * to. */
#ifndef NT_DISPATCH_ATTRS_ROW_REDUCTION_H
#define NT_DISPATCH_ATTRS_ROW_REDUCTION_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(row_reduction);

#define NT_MAX_ROW_INDICES 4

typedef struct {
    const nt_expr *expr;
    double divisors[NT_EXPR_MAX_RESULTS]; /* of each output's sum; 0 if it is not summed */
    /* 1 + the index of each input, and from NT_EXPR_MAX_INPUTS on of each output; or 0. */
    uint8_t indices[NT_EXPR_MAX_INPUTS + NT_EXPR_MAX_RESULTS];
    unsigned wraps; /* a bit for each index whose negative values count from the end */
} nt_row_reduction_attrs;

#endif
