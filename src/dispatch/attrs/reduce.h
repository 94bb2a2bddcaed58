/* Ops along dimensions. They accumulate in the compute dtype or wider, in a fixed order. */
#ifndef NT_DISPATCH_ATTRS_REDUCE_H
#define NT_DISPATCH_ATTRS_REDUCE_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(reduce);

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

#endif
