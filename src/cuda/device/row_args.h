/* The arguments of row_reader.cuh and cross_entropy.cu. This file is C and CUDA. Absent
 * operands are null. */
#ifndef NT_CUDA_DEVICE_ROW_ARGS_H
#define NT_CUDA_DEVICE_ROW_ARGS_H

#include "cuda/device/fault.h"

enum { NT_ROW_MAX_THREADS = 512 };

typedef struct {
    int64_t rows, width;
    int cached_batches; /* of row_reader.cuh: how many the dynamic shared memory holds */
} nt_row_shape;

typedef struct {
    nt_row_shape shape;
    const void *x;
    const int64_t *targets;
    int64_t ignore_index;
    double smoothing;
    void *loss, *statistics, *dx;
    const void *dloss;
    int64_t dloss_stride, dx_pitch;
    nt_fault_sink sink;
} nt_cross_entropy_arguments;

#endif
