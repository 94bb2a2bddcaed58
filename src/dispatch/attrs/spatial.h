/* Ops over the positions of images, and of their one- and three-dimensional kin. Operands are
 * dense, in the order that the attributes give, whatever their shape says: so channels-first and
 * channels-last tensors are one case. Results repeat bit for bit. "Wide" is the compute dtype. */
#ifndef NT_DISPATCH_ATTRS_SPATIAL_H
#define NT_DISPATCH_ATTRS_SPATIAL_H

#include "dispatch/both/windows.h"
#include "dispatch/kernel.h"

/* x is [outer, inputs of each axis..., inner], and y the same with the outputs. Either has fewer
 * than 2^31 points, that is, positions in the axes together. Of three axes, the last `rank` are
 * real, and the others have one input and one output.
 *
 * NT_OP_MAX_POOL           in: x           out: y, points?
 * NT_OP_MAX_POOL_BACKWARD  in: dy, points  out: dx
 * `points` is int32, laid out as y: which point of x won, the first of equals or the last NaN.
 *
 * NT_OP_RESAMPLE           in: x           out: y      With `adjoint`, in: dy, out: dx.
 * It is the product of the axes' linear maps. The values have one float dtype. */
typedef struct {
    int64_t outer, inner;
    nt_axis axes[NT_MAX_AXES];
    int32_t rank, adjoint;
} nt_spatial_attrs;

static inline int64_t nt_input_points(const nt_spatial_attrs *attrs) {
    return (int64_t)attrs->axes[0].inputs * attrs->axes[1].inputs * attrs->axes[2].inputs;
}

static inline int64_t nt_output_points(const nt_spatial_attrs *attrs) {
    return (int64_t)attrs->axes[0].outputs * attrs->axes[1].outputs * attrs->axes[2].outputs;
}

/* Places the tables of an NT_OP_RESAMPLE call, still unfilled, in its workspace. */
void nt_place_tap_tables(const nt_call *call, nt_tap_table *tables);
size_t nt_tap_table_bytes(const nt_call *call);

/* NT_OP_BOX_SUM: along the middle of [outer, length, inner], the sum of what lies within `radius`.
 * It is its own adjoint. Its work does not depend on the radius, and it subtracts nothing, so a
 * huge value or a NaN spoils only the sums that it is in.  in, out: float32 or float64. */
typedef struct {
    int64_t outer, length, inner;
    int64_t radius; /* less than the length */
} nt_box_sum_attrs;

/* Normalises x [batch, outer, channels, inner] within each sample and each group of neighbouring
 * channels, then scales and shifts each channel. Batch norm is one sample with a group for each
 * channel. The variance is biased.
 *
 * NT_OP_CHANNEL_NORM
 *   in:  x, weight?, bias?, running_mean?, running_var?, batches?
 *   out: y, mean, rstd, and in place, unless `frozen`, the last three inputs
 * NT_OP_CHANNEL_NORM_BACKWARD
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
 * NT_OP_CHANNEL_NORM_ADD            in: addend               y = norm(x) + addend
 * NT_OP_CHANNEL_NORM_RELU           in: addend?              y = relu(norm(x) + addend)
 * NT_OP_CHANNEL_NORM_RELU_BACKWARD  in: bias?, y?, addend?   out: gated dy, exactly if there is y
 * The last takes dy + addend as the gradient, and zero where y <= 0. Without y there is no addend
 * either, and y is computed again from x, the weight and the bias. */
enum { NT_NORM_ADDEND = NT_BATCHES + 1 };
enum { NT_GATE_BIAS = NT_SAVED_RSTD + 1, NT_GATE_Y, NT_GATE_ADDEND };
enum { NT_GATED_DY = NT_DBIAS + 1 };

#endif
