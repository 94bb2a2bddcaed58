/* Pooling, padding, resizing and the norms of convolutional networks.
 *
 * x is [batch, channels, ...] with one to three axes after the channels; pools also take it with no
 * batch. A channels-last x gives a channels-last result. An axis has at most 2^29 positions, and
 * all of them together fewer than 2^31. Each op has gradients of every order. */
#ifndef NOVATORCH_SPATIAL_H
#define NOVATORCH_SPATIAL_H

#include "novatorch/reduce.h"

/* Each list has a number for every axis, or one for all. Only `kernel` must be given. */
typedef struct {
    nt_ints kernel;
    nt_ints stride;       /* by default the kernel */
    nt_ints padding;      /* at each end; at most half the kernel */
    nt_ints dilation;     /* max pooling only */
    bool ceil_mode;       /* a last window may hang over the end */
    bool exclude_padding; /* average pooling: padding does not count in the divisor */
    int64_t divisor;      /* average pooling: if not 0, the divisor of every window */
} nt_pool_options;

/* Over the last `rank` dimensions. NaN wins a maximum. `indices` is int64, and counts row-major
 * through those dimensions. */
NT_API nt_tensor *nt_max_pool(nt_tensor *x, int rank, const nt_pool_options *options);
NT_API nt_ranked nt_max_pool_with_indices(nt_tensor *x, int rank, const nt_pool_options *options);
NT_API nt_tensor *nt_avg_pool(nt_tensor *x, int rank, const nt_pool_options *options);

/* Pools the last size.count dimensions to `size`, in which -1 keeps a size. */
NT_API nt_tensor *nt_adaptive_avg_pool(nt_tensor *x, nt_ints size);
NT_API nt_tensor *nt_adaptive_max_pool(nt_tensor *x, nt_ints size);
NT_API nt_ranked nt_adaptive_max_pool_with_indices(nt_tensor *x, nt_ints size);

typedef enum { NT_PAD_CONSTANT, NT_PAD_REFLECT, NT_PAD_REPLICATE, NT_PAD_CIRCULAR } nt_pad_mode;

/* x has any rank and dtype. `pad` is (before, after) for the last dimension, then for the one
 * before it, and so on; a negative amount crops. Only NT_PAD_CONSTANT uses `value`. */
NT_API nt_tensor *nt_pad(nt_tensor *x, nt_ints pad, nt_pad_mode mode, double value);

typedef enum {
    NT_INTERPOLATE_NEAREST,
    NT_INTERPOLATE_NEAREST_EXACT,
    NT_INTERPOLATE_LINEAR, /* bilinear or trilinear, by x's rank */
    NT_INTERPOLATE_CUBIC,
    NT_INTERPOLATE_AREA,
    NT_INTERPOLATE_LANCZOS /* of radius 3; it needs `antialias` */
} nt_interpolate_mode;

typedef struct {
    nt_ints size;            /* for every axis, or one for all; none to use `scale_factors` */
    double scale_factors[3]; /* for every axis, from the first */
    nt_interpolate_mode mode;
    bool align_corners, antialias; /* for the linear and cubic modes */
    bool recompute_scale_factor;   /* the factors give only the size */
} nt_interpolate_options;

/* x is a float or uint8 tensor. On the CPU, uint8 images are filtered in fixed point, and rounded
 * after each axis. */
NT_API nt_tensor *nt_interpolate(nt_tensor *x, const nt_interpolate_options *options);

typedef enum { NT_GRID_ZEROS, NT_GRID_BORDER, NT_GRID_REFLECTION } nt_grid_padding;

/* x [batch, channels, height, width] at the (x, y) of grid [batch, rows, columns, 2], where the
 * image spans -1 to 1; volumes work alike. `mode` is NEAREST, LINEAR or CUBIC. The result is a
 * contiguous [batch, channels, rows, columns]. */
NT_API nt_tensor *nt_grid_sample(nt_tensor *x, nt_tensor *grid, nt_interpolate_mode mode,
                                 nt_grid_padding padding, bool align_corners);

/* Each list has a number for the height and one for the width, or one for both. Only `kernel` must
 * be given. */
typedef struct {
    nt_ints kernel, stride, padding, dilation;
} nt_window_options;

/* Python's `functional.unfold`: each window of x [batch, channels, height, width], of any dtype, as
 * a column of [batch, channels * the kernel's area, windows]. The batch may be left out. */
NT_API nt_tensor *nt_im2col(nt_tensor *x, const nt_window_options *options);
/* Python's `functional.fold`: adds up such columns, into images of `size`. */
NT_API nt_tensor *nt_col2im(nt_tensor *x, nt_ints size, const nt_window_options *options);

/* images [..., height, width], float or uint8. Each pixel becomes the mean of those of its image
 * that lie within `radius` rows and columns. The time does not depend on the radius. */
NT_API nt_tensor *nt_box_blur(nt_tensor *images, int64_t radius);

/* `mean` and `var` are contiguous [channels], or both NULL. While training they move by `momentum`
 * towards the input's mean and unbiased variance, and the 0-d int64 `batches`, if given,
 * counts up. */
typedef struct {
    nt_tensor *mean, *var, *batches;
    double momentum;
} nt_running_stats;

/* x is [batch, channels, ...]. `weight` and `bias` are [channels] or NULL, and may be float32
 * beside a 16-bit x. Unless `training`, the running statistics are used in place of x's own. */
NT_API nt_tensor *nt_batch_norm(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                nt_running_stats running, bool training, double eps);
/* The same, but with statistics for each sample; the running ones follow their mean. */
NT_API nt_tensor *nt_instance_norm(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                   nt_running_stats running, bool training, double eps);
/* Statistics for each sample and each of `groups` equal runs of channels. */
NT_API nt_tensor *nt_group_norm(nt_tensor *x, int64_t groups, nt_tensor *weight, nt_tensor *bias,
                                double eps);

#endif
