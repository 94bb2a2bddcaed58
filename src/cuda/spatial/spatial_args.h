/* The arguments of max_pool.cu, resample.cu and box_sum.cu. This file is C and CUDA. */
#ifndef NT_CUDA_SPATIAL_SPATIAL_ARGS_H
#define NT_CUDA_SPATIAL_SPATIAL_ARGS_H

#include "cuda/device/divisor.h"
#include "dispatch/both/windows.h"

#define NT_SPATIAL_THREADS 256
#define NT_SITE_PLANES 4

/* A kernel's threads, from [outer, source points, inner] to [outer, destination points, inner]. */
typedef struct {
    int64_t count;
    int64_t outer, inner, source_points, destination_points;
    nt_divisor threads_across;       /* for one point of the destination */
    nt_divisor lengths[NT_MAX_AXES]; /* of the destination */
} nt_sites;

typedef struct {
    const void *source;
    void *destination;
    int32_t *points; /* may be NULL in the forward pass */
    nt_sites sites;
    nt_axis axes[NT_MAX_AXES];
    nt_divisor strides[NT_MAX_AXES];
    nt_tap_table tables[NT_MAX_AXES];
} nt_spatial_arguments;

typedef struct {
    const void *in;
    void *out;
    int64_t outer, length, inner, radius, segments;
} nt_box_sum_arguments;

#endif
