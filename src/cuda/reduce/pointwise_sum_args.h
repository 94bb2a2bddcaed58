/* The arguments of pointwise_sum.cuh. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_POINTWISE_SUM_ARGS_H
#define NT_CUDA_REDUCE_POINTWISE_SUM_ARGS_H

#include "cuda/pointwise/pointwise_args.h"

/* Operands are numbered as in pointwise.h; the sums are none of them. */
typedef struct {
    int64_t rows, packets; /* in a row */
    float divisor;
    void *sums; /* one for each row, or a row of float32 for each blockIdx.y */
    struct {
        uint64_t word;
        int64_t row_stride, packet_stride;
    } operands[NT_OPERANDS];
} nt_pointwise_sum_arguments;

#endif
