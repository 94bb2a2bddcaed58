/* Ops along dimensions. They accumulate in the compute dtype or wider, in a fixed order. */
#ifndef NT_DISPATCH_ATTRS_REDUCE_H
#define NT_DISPATCH_ATTRS_REDUCE_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(reduce);
NT_DECLARE_OP(pointwise_sum);
NT_DECLARE_OP(row_formula);

typedef enum {
    NT_REDUCE_SUM,
    NT_REDUCE_PROD,
    NT_REDUCE_MAX, /* NaN wins, here and in the next three */
    NT_REDUCE_MIN,
    NT_REDUCE_ARGMAX, /* the first such position */
    NT_REDUCE_ARGMIN,
    NT_REDUCE_NORM /* the root of the SUM of squares, which no float32 overflows */
} nt_reduce_kind;

/* nt_op_reduce over the dimensions whose bits are set in `dims`.
 * in:  any real dtype and strides. Only SUM, PROD and NORM may reduce no elements. For the ARG
 * kinds exactly one bit is set. out: contiguous, with in's rank and size 1 at the reduced
 * dimensions. Its dtype is int64 for the ARG kinds and in's for MAX and MIN. For SUM and PROD it is
 * any float if in's is one, and int64 otherwise; they accumulate in double if either is float64.
 * NORM takes and gives floats. */
typedef struct {
    nt_reduce_kind kind;
    uint32_t dims;
    double divisor; /* a float SUM is divided by it before it is rounded; 1 for a plain sum */
} nt_reduce_attrs;

/* nt_op_pointwise_sum, on a GPU: nt_op_pointwise over [rows, width], whose last result is not
 * stored but summed in float32 and divided by `divisor`. Every input is of that shape, with any
 * strides, or on the host. The last output is contiguous: [rows, 1] or [1, width], of any float
 * dtype but float64. There are at least two rows and two columns, and one input that is not on the
 * host. */
typedef struct {
    const nt_expr *expr;
    double divisor;
} nt_pointwise_sum_attrs;

#define NT_ROW_FORMULA_MAX_WIDTH 8192

/* nt_op_row_formula, on a GPU: nt_op_pointwise over [rows, width], with sums along either side.
 * Every operand is on the host or of that shape, with a column stride of 0 or 1. An output in
 * `sums` has stride 0 along the side that its result is summed over, in float32; any other with
 * column stride 0 has one value a row. An input may be the very array of a row sum, if no row sum
 * up to that one depends on it. */
typedef struct {
    const nt_expr *expr;
    uint32_t sums; /* a bit for each output */
    double divisors[NT_EXPR_MAX_RESULTS];
} nt_row_formula_attrs;

#endif
