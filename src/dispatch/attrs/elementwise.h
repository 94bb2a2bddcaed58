/* Ops that treat each element alone. No kernel of any family sees a complex operand. */
#ifndef NT_DISPATCH_ATTRS_ELEMENTWISE_H
#define NT_DISPATCH_ATTRS_ELEMENTWISE_H

#include "dispatch/kernel.h"
#include "novatorch/random.h"

NT_DECLARE_OP(pointwise);
NT_DECLARE_OP(foreach);
NT_DECLARE_OP(foreach_norm);
NT_DECLARE_OP(transfer);
NT_DECLARE_OP(arange);
NT_DECLARE_OP(random);
NT_DECLARE_OP(dropout);

/* nt_op_pointwise: out[j] = the expression's result j, converted to out[j]'s dtype. Casts, copies
 * and fills are this op too.
 * in:  the expression's inputs, with any strides; they broadcast to the outputs. Any may be
 *      on_host.
 * out: one shape, any strides. An output is an input exactly, or shares no element with it.
 *
 * nt_op_foreach: the same for each of many groups of tensors.
 * in:  `shared` 0-d operands (on_host or not), then group after group of its other inputs.
 * out: group after group of its results; each is one of that group's inputs.
 * The arrays of a group have one shape and the same strides, with no gaps, so each is a flat run of
 * nt_array_count elements (maybe none). All groups have the dtypes of the first. */
typedef struct {
    const nt_expr *expr;
    int shared; /* nt_op_foreach only */
} nt_pointwise_attrs;

/* nt_op_foreach_norm: out[0][i] = the norm of in[i], in a fixed order of summation. NaN wins.
 * in:  flat runs as above, of one float dtype.
 * out: [in_count] contiguous, of its compute dtype. */
typedef struct {
    double order; /* positive, or INFINITY */
} nt_foreach_norm_attrs;

/* nt_op_transfer copies bytes between devices. Its kernel is the device interface's `copy`. */

/* nt_op_arange: out[i] = start + i * step, computed in int64 or double.  out: 1-d contiguous. */
typedef struct {
    bool integral;
    int64_t integer_start, integer_step;
    double start, step;
} nt_arange_attrs;

typedef enum { NT_DRAW_UNIFORM, NT_DRAW_NORMAL, NT_DRAW_INTEGER } nt_distribution;

/* nt_op_random fills a contiguous output, as philox.h lays down for each distribution.
 * Uniform and normal take float dtypes; integers go into any. */
typedef struct {
    nt_random_state random;
    nt_distribution distribution;
    double shift, scale; /* value = shift + scale * draw, in the compute dtype */
    int64_t low;         /* value = low + draw % span */
    uint64_t span;
} nt_random_attrs;

/* nt_op_dropout: out = kept ? in * scale : 0, with `kept` as in philox.h. The backward pass is the
 * same call on the gradient.  in, out: contiguous, one float dtype. */
typedef struct {
    nt_random_state random;
    uint32_t threshold; /* p * 2^16 */
    double scale;
} nt_dropout_attrs;

#endif
