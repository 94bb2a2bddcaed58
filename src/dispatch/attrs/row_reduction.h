/* nt_op_row_reduction, which only rewrites make: nt_op_pointwise over [rows, width], with sums
 * along either side, and whose expression may use the sums of its own rows.
 *
 * Every operand is on the host or of that shape, with a column stride of 0 or 1. A summed output
 * has stride 0 along the side that its result is summed over, in float32. Any other with column
 * stride 0 has one value a row. An input may be the very array of a row sum, if no row sum up to
 * that one depends on it. */
#ifndef NT_DISPATCH_ATTRS_ROW_REDUCTION_H
#define NT_DISPATCH_ATTRS_ROW_REDUCTION_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(row_reduction);

typedef struct {
    const nt_expr *expr;
    double divisors[NT_EXPR_MAX_RESULTS]; /* of each output's sum; 0 if it is not summed */
} nt_row_reduction_attrs;

#endif
