/* Convolutions over one, two or three spatial dimensions, as PyTorch defines them.
 *
 * x is [batch, channels, ...], or [channels, ...] for one sample. The result is channels-last if x
 * or the weight is, and that is the fastest layout; otherwise it is contiguous. Autocast lowers
 * them. An axis with its padding, and a batch's pixels, are at most 2^30. */
#ifndef NOVATORCH_CONV_H
#define NOVATORCH_CONV_H

#include "novatorch/tensor.h"

/* A list has one item for each spatial dimension, or one for all, or none for the default. */
typedef struct {
    nt_ints stride;         /* 1 */
    nt_ints padding;        /* 0: zeros at both ends */
    nt_ints dilation;       /* 1 */
    nt_ints output_padding; /* 0: what a transposed convolution adds at the far end */
    int64_t groups;         /* 0 stands for 1 */
    bool same;              /* in place of `padding`: keep the size, with a stride of 1 */
} nt_conv_options;

/* weight [filters, channels / groups, ...], bias [filters] or NULL -> [batch, filters, ...].
 * NULL `options` are the defaults. */
NT_API nt_tensor *nt_conv1d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                            const nt_conv_options *options);
NT_API nt_tensor *nt_conv2d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                            const nt_conv_options *options);
NT_API nt_tensor *nt_conv3d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                            const nt_conv_options *options);

/* weight [channels, filters / groups, ...], bias [filters] or NULL -> [batch, filters, ...]. */
NT_API nt_tensor *nt_conv_transpose1d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                      const nt_conv_options *options);
NT_API nt_tensor *nt_conv_transpose2d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                      const nt_conv_options *options);
NT_API nt_tensor *nt_conv_transpose3d(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                      const nt_conv_options *options);

/* As in 91900 for cuDNN 9.19, which it opens to find out; 0 if there is no GPU, or no cuDNN for it.
 * Convolutions work without. It never fails. */
NT_API int nt_cudnn_version(void);

#endif
