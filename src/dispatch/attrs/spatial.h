/* Ops over the positions of images, and of their one- and three-dimensional kin. Operands are
 * dense, in the order that the attributes give, whatever their shape says: so channels-first and
 * channels-last tensors are one case. Results repeat bit for bit. "Wide" is the compute dtype. */
#ifndef NT_DISPATCH_ATTRS_SPATIAL_H
#define NT_DISPATCH_ATTRS_SPATIAL_H

#include "dispatch/both/windows.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(max_pool);
NT_DECLARE_OP(max_pool_backward);
NT_DECLARE_OP(resample);
NT_DECLARE_OP(box_sum);

/* x is [outer, inputs of each axis..., inner], and y the same with the outputs. Either has fewer
 * than 2^31 points, that is, positions in the axes together. Of three axes, the last `rank` are
 * real, and the others have one input and one output.
 *
 * nt_op_max_pool           in: x           out: y, points?
 * nt_op_max_pool_backward  in: dy, points  out: dx
 * `points` is int32, laid out as y: which point of x won, the first of equals or the last NaN.
 *
 * nt_op_resample           in: x           out: y      With `adjoint`, in: dy, out: dx.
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

/* Places the tables of an nt_op_resample call, still unfilled, in its workspace. */
void nt_place_tap_tables(const nt_call *call, nt_tap_table *tables);
size_t nt_tap_table_bytes(const nt_call *call);

/* A smooth filter along the middle of a uint8 [outer, inputs, inner], with weights of 16 bits. It
 * has a kernel on the CPU only.  in: x  out: y */
NT_DECLARE_OP(resize_bytes);

typedef struct {
    nt_axis axis;
} nt_resize_bytes_attrs;

/* nt_op_box_sum: along the middle of [outer, length, inner], the sum of what lies within `radius`.
 * It is its own adjoint. Its work does not depend on the radius, and it subtracts nothing, so a
 * huge value or a NaN spoils only the sums that it is in.  in, out: float32 or float64. */
typedef struct {
    int64_t outer, length, inner;
    int64_t radius; /* less than the length */
} nt_box_sum_attrs;

#endif
