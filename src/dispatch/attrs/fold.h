/* Sliding windows of images as columns, and the adjoint of that. Only the GPU has kernels. */
#ifndef NT_DISPATCH_ATTRS_FOLD_H
#define NT_DISPATCH_ATTRS_FOLD_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(im2col);
NT_DECLARE_OP(col2im);

/* nt_op_im2col  in: images [..., channels, height, width]  out: [..., channels * taps, windows]
 * nt_op_col2im  in: such columns                           out: the images of their sums
 * Both are contiguous, and of any real dtype. A plane has fewer than 2^31 pixels and windows. Sums
 * are made in the compute dtype, in a fixed order. Each pair is for the height and the width. */
typedef struct {
    int sides[2], windows[2], kernel[2], stride[2], padding[2], dilation[2];
} nt_fold_attrs;

#endif
