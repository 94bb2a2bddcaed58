/* The arguments of distance.cu. This file is C and CUDA. */
#ifndef NT_CUDA_DISTANCE_DISTANCE_ARGS_H
#define NT_CUDA_DISTANCE_DISTANCE_ARGS_H

#include "dispatch/both/distance.h"

enum { NT_DISTANCE_THREADS = 256, NT_DISTANCE_TILE = 64 };

/* One value for each pair of rows. The strides are unused for a triangle. */
typedef struct {
    void *data;
    int64_t strides[3];
} nt_pair_array;

typedef struct {
    const void *a, *b;
    nt_pair_array distances, gradient;
    void *a_gradient;
    int64_t batch, m, n, width;
    double order;
    int triangle;
} nt_distance_arguments;

#endif
