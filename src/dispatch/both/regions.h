/* What the kernels that pool regions of images take. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_REGIONS_H
#define NT_DISPATCH_BOTH_REGIONS_H

#include "dispatch/philox.h" /* int64_t and NT_BOTH */

/* Axis 0 is x, and axis 1 is y, as in a box. */
typedef struct {
    int images, pixels[2], bins[2];
    int sampling_ratio; /* 0: one sample for each pixel */
    double scale;
    int64_t aligned;
} nt_regions;

typedef struct {
    nt_regions regions;
    const void *source, *boxes;
    const int64_t *owners;
    void *destination;
    int64_t count, channels;
} nt_regions_arguments;

#endif
