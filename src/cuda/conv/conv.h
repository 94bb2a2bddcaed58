/* The candidates for a convolution on the GPU, and what their launchers share. */
#ifndef NT_CUDA_CONV_CONV_H
#define NT_CUDA_CONV_CONV_H

#include "cuda/pointwise/stage.h"
#include "dispatch/attrs/conv.h"

typedef struct {
    const nt_call *call;
    const nt_cuda_device *device;
    nt_conv conv;
    bool aligned;           /* x, w, y and the bias start on 16 bytes */
    nt_cuda_stage epilogue; /* for the weight's gradient, a plain store of partial sums */
} nt_conv_job;

typedef struct {
    const char *name;
    /* False if it cannot do the job. It compiles and loads nothing. */
    bool (*accepts)(const nt_conv_job *job, size_t *workspace_bytes);
    /* False, with no error and nothing done, if a library turns out not to do it. */
    bool (*run)(const nt_conv_job *job);
    bool (*load)(void); /* only for a library: loads it, and tells whether it is there */
} nt_conv_candidate;

/* nt_conv_gather takes every job. */
extern const nt_conv_candidate nt_conv_hopper, nt_conv_matmul, nt_conv_thin, nt_conv_patches,
    nt_conv_depthwise, nt_conv_gather, nt_conv_cudnn;

/* Makes every convolution that the candidate of this name can do use it. NULL undoes that. The
 * default is NOVATORCH_CONV. */
void nt_conv_force(const char *name);

static inline double nt_conv_multiply_adds(const nt_conv *conv) {
    return (double)conv->y_pixels * conv->shape.groups * conv->shape.filters * conv->taps *
           conv->shape.channels;
}

/* Whether the depth is only there to make up three axes. */
static inline bool nt_conv_is_flat(const nt_conv_shape *shape) {
    const nt_conv_axis *depth = &shape->axes[0];
    return depth->x == 1 && depth->y == 1 && depth->taps == 1 && depth->padding == 0;
}

/* nt_cuda_kernel with the job's epilogue. */
nt_cuda_function *nt_conv_kernel(const nt_conv_job *job, const char *file, const char *entry,
                                 nt_defines defines);

/* The weight's gradient is summed over splits of the pixels, each with a wide copy of w in the
 * workspace. This is how many splits of `steps` keep `resident` blocks busiest, if the result has
 * `tiles` blocks, and starting and ending one takes as long as `overhead` steps. */
int nt_conv_splits(int64_t tiles, int64_t steps, int64_t resident, int overhead);
size_t nt_conv_partial_bytes(const nt_conv *conv, int splits);
void nt_conv_sum_partials(const nt_conv_job *job, int splits);

/* Taps this far apart reach positions of x with the same remainder by the stride. */
int nt_conv_tap_period(const nt_conv_axis *axis);

/* Tap t pairs position j of y with position (j + shift) stride + remainder of x. */
typedef struct {
    int shift, remainder;
} nt_conv_reach;

nt_conv_reach nt_conv_reach_of(const nt_conv_axis *axis, int tap);

#endif
