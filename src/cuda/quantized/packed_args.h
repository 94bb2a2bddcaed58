/* The arguments of the kernels on packed matrices. dispatch/attrs/packed.h has the contracts. */
#ifndef NT_CUDA_QUANTIZED_PACKED_ARGS_H
#define NT_CUDA_QUANTIZED_PACKED_ARGS_H

#include "cuda/device/tensor_map.h"

#define NT_PACKED_THREADS 256
/* Floats after each line of sums, so that stores meet no bank twice. */
#define NT_PACKED_PADDING 4

typedef struct {
    void *codes;
    const void *scales;
    void *values; /* the unpacked matrix, or x */
    const void *bias;
    void *out;
    int64_t rows;
    int32_t runs, groups, group_shift, batch;
} nt_packed_arguments;

enum { NT_PACKED_STEP_RUNS = 4, NT_PACKED_HOPPER_ROWS = 128 };

typedef struct {
    nt_tensor_map x; /* of `ordered` */
    nt_packed_arguments common;
    uint32_t *ordered; /* x in the order of k that the lanes have, in whole steps */
    float *partials;   /* [splits, batch, rows] */
    int32_t steps, split_steps, splits;
} nt_packed_hopper_arguments;

#endif
