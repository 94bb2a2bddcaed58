/* The arguments of reduce.cu. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_REDUCE_ARGS_H
#define NT_CUDA_REDUCE_REDUCE_ARGS_H

#include "cuda/device/stage_args.h"

enum {
    NT_REDUCE_MAX_DIMS = 12,
    NT_REDUCE_THREADS = 256,
    NT_REDUCE_BLOCKS_PER_PROCESSOR = 4,
    NT_REDUCE_PARTIAL_BYTES = 16 /* the most that a partial result takes */
};

/* Nested loops, the innermost first. */
typedef struct {
    int64_t count;
    int ndim;
    int64_t shape[NT_REDUCE_MAX_DIMS], strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_loops;

typedef struct {
    nt_stage_args prologue, epilogue;
    int misalignment; /* of the input, in elements */
    void *partials;   /* [splits, kept.count] */
    int splits;
    double divisor;
    nt_reduce_loops kept, reduced; /* their strides are those of `in` */
    int64_t out_strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_arguments;

#endif
