/* Ops on boxes. Operands are contiguous, and their floats are all float32 or all float64. */
#ifndef NT_DISPATCH_ATTRS_BOXES_H
#define NT_DISPATCH_ATTRS_BOXES_H

#include "dispatch/both/regions.h"
#include "dispatch/kernel.h"

/* in: boxes [count, 4], int64 groups [count]    out: bool kept [count]
 * The boxes are sorted by group, and within one from the best to the worst. */
NT_DECLARE_OP(nms);

typedef struct {
    double threshold;
} nt_nms_attrs;

/* The attributes are nt_regions. x is [images, height, width, channels], boxes is [count, 4], and
 * y is [count, rows, columns, channels]. `owners` is int64 [count]: the image of each box. A box
 * whose owner is no image is empty.
 *
 * roi_align           in: x, boxes, owners     out: y
 * roi_align_backward  in: dy, boxes, owners    out: dx
 * roi_argmax          in: x, boxes, owners     out: int64, shaped as y
 * The last gives which of all images' pixels is the greatest in a bin, or -1 for an empty bin. */
NT_DECLARE_OP(roi_align);
NT_DECLARE_OP(roi_align_backward);
NT_DECLARE_OP(roi_argmax);

static inline nt_regions_arguments nt_regions_arguments_of(const nt_call *call) {
    const nt_array *out = call->out;
    return (nt_regions_arguments){.regions = *(const nt_regions *)call->attrs,
                                  .source = call->in[0].data,
                                  .boxes = call->in[1].data,
                                  .owners = call->in[2].data,
                                  .destination = out->data,
                                  .count = call->in[1].shape[0],
                                  .channels = out->shape[3]};
}

#endif
