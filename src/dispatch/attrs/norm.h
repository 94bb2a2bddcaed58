/* The norms. Results repeat bit for bit. "Wide" is x's compute dtype, float32 or float64. */
#ifndef NT_DISPATCH_ATTRS_NORM_H
#define NT_DISPATCH_ATTRS_NORM_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(norm);
NT_DECLARE_OP(norm_backward);
NT_DECLARE_OP(add_norm);
NT_DECLARE_OP(add_norm_backward);
NT_DECLARE_OP(channel_norm);
NT_DECLARE_OP(channel_norm_backward);
NT_DECLARE_OP(channel_norm_add);
NT_DECLARE_OP(channel_norm_relu);
NT_DECLARE_OP(channel_norm_relu_backward);

/* LayerNorm, or with `rms` RMSNorm, over the last dimension. Every operand is contiguous.
 * The variance is biased, and taken about the computed mean.
 * nt_op_norm           in: x, weight?, bias?           out: y, mean?, rstd
 * nt_op_norm_backward  in: dy, x, weight?, mean?, rstd out: dx?, dweight?, dbias?
 * mean (absent with `rms`) and rstd are wide, one a row. x, y, dy and dx have one dtype. weight,
 * bias and their gradients are [width], of one dtype: x's or wide. rows may be 0 in the backward.
 *
 * On a GPU, two more ops do the work around a norm in the same pass. No output overlaps an input.
 * nt_op_add_norm           in: those above, addend?    out: those above, sum?
 * nt_op_add_norm_backward  in: those above, addend?    out: those above, narrow?, narrow_sum?
 * In the first, the row is x + addend rounded to x's dtype, which is also `sum`; addend and y have
 * any float dtype. In the second, addend is like x and is added to dx. `narrow` is that dx again
 * and narrow_sum [width] its sum over the rows; they and dy have any float dtype. */
typedef struct {
    bool rms;
    double eps;
} nt_norm_attrs;

/* Normalises x [batch, outer, channels, inner] within each sample and each group of neighbouring
 * channels, then scales and shifts each channel. Batch norm is one sample with a group for each
 * channel. The variance is biased.
 *
 * nt_op_channel_norm
 *   in:  x, weight?, bias?, running_mean?, running_var?, batches?
 *   out: y, mean, rstd, and in place, unless `frozen`, the last three inputs
 * nt_op_channel_norm_backward
 *   in:  dy, x, weight?, mean, rstd      out: dx?, dweight?, dbias?
 * mean and rstd are wide [batch, groups]; dweight and dbias are wide [batch, channels]. The other
 * vectors are [channels], of one float dtype. Running statistics come only with batch norm: they
 * move by `momentum` towards the mean and the unbiased variance, and the int64 `batches`
 * counts up. */
typedef struct {
    int64_t batch, outer, channels, inner, groups;
    double eps, momentum;
    int64_t frozen; /* the running statistics are used instead of x's, and are constants */
} nt_channel_norm_attrs;

enum { NT_NORM_X, NT_NORM_WEIGHT, NT_NORM_BIAS, NT_RUNNING_MEAN, NT_RUNNING_VAR, NT_BATCHES };
enum { NT_DY, NT_SAVED_X, NT_SAVED_WEIGHT, NT_SAVED_MEAN, NT_SAVED_RSTD };
enum { NT_DX, NT_DWEIGHT, NT_DBIAS };

/* On a GPU, wider ops do the work around the norm in the same passes. They have the operands above
 * and then these, which are laid out as x, except the bias. No large output overlaps another
 * operand.
 *
 * nt_op_channel_norm_add            in: addend               y = norm(x) + addend
 * nt_op_channel_norm_relu           in: addend?              y = relu(norm(x) + addend)
 * nt_op_channel_norm_relu_backward  in: bias?, y?, addend?   out: gated dy, exactly if there is y
 * The last takes dy + addend as the gradient, and zero where y <= 0. Without y there is no addend
 * either, and y is computed again from x, the weight and the bias. */
enum { NT_NORM_ADDEND = NT_BATCHES + 1 };
enum { NT_GATE_BIAS = NT_SAVED_RSTD + 1, NT_GATE_Y, NT_GATE_ADDEND };
enum { NT_GATED_DY = NT_DBIAS + 1 };

#endif
