/* The norms. Results repeat bit for bit. "Wide" is x's compute dtype, float32 or float64, and the
 * variance is biased, and taken about the computed mean.
 *
 * All four ops take a prologue and an epilogue. In a backward op's prologue, an input that is in
 * registers is the forward op's y, which the kernel computes again. Only that needs the bias. */
#ifndef NT_DISPATCH_ATTRS_NORM_H
#define NT_DISPATCH_ATTRS_NORM_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(norm);
NT_DECLARE_OP(norm_backward);
NT_DECLARE_OP(channel_norm);
NT_DECLARE_OP(channel_norm_backward);

/* The inputs and the outputs of a forward op, and then of a backward op. */
enum { NT_NORM_X, NT_NORM_WEIGHT, NT_NORM_BIAS, NT_RUNNING_MEAN, NT_RUNNING_VAR, NT_BATCHES };
enum { NT_NORM_Y, NT_NORM_MEAN, NT_NORM_RSTD };
enum { NT_DY, NT_SAVED_X, NT_SAVED_WEIGHT, NT_SAVED_MEAN, NT_SAVED_RSTD, NT_SAVED_BIAS };
enum { NT_DX, NT_DWEIGHT, NT_DBIAS };

/* LayerNorm, or with `rms` RMSNorm, over the last dimension. Every operand is contiguous.
 * nt_op_norm           in: x, weight?, bias?                   out: y, mean?, rstd
 * nt_op_norm_backward  in: dy, x, weight?, mean?, rstd, bias?  out: dx?, dweight?, dbias?
 * mean (absent with `rms`) and rstd are wide, one a row. x, y, dy and dx have one dtype. weight,
 * bias and their gradients are [width], of one dtype: x's or wide. rows may be 0 in the backward.
 */
typedef struct {
    bool rms;
    double eps;
} nt_norm_attrs;

/* Normalises x [batch, outer, channels, inner] within each sample and each group of neighbouring
 * channels, then scales and shifts each channel. Batch norm is one sample with a group for each
 * channel.
 *
 * nt_op_channel_norm
 *   in:  x, weight?, bias?, running_mean?, running_var?, batches?
 *   out: y, mean, rstd, and in place, unless `frozen`, the last three inputs
 * nt_op_channel_norm_backward
 *   in:  dy, x, weight?, mean, rstd, bias?   out: dx?, dweight?, dbias?
 * mean and rstd are wide [batch, groups]; dweight and dbias are wide [batch, channels]. The other
 * vectors are [channels], of one float dtype. Running statistics come only with batch norm: they
 * move by `momentum` towards the mean and the unbiased variance, and the int64 `batches`
 * counts up. */
typedef struct {
    int64_t batch, outer, channels, inner, groups;
    double eps, momentum;
    int64_t frozen; /* the running statistics are used instead of x's, and are constants */
} nt_channel_norm_attrs;

#endif
