/* The arguments of reduce.cu. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_REDUCE_ARGS_H
#define NT_CUDA_REDUCE_REDUCE_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    NT_REDUCE_MAX_DIMS = 12,
    NT_REDUCE_THREADS = 256,
    NT_REDUCE_BLOCKS_PER_PROCESSOR = 4,
    NT_REDUCE_BATCH = 8,         /* loads that a thread has in flight */
    NT_REDUCE_PARTIAL_BYTES = 16 /* the most that a partial result takes */
};

/* Nested loops, the innermost first. */
typedef struct {
    int64_t count;
    int ndim;
    int64_t shape[NT_REDUCE_MAX_DIMS], strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_loops;

typedef struct {
    const void *in;
    void *out;
    void *partials; /* [splits, kept.count] */
    int splits, out_dtype;
    double divisor;
    nt_reduce_loops kept, reduced; /* their strides are those of `in` */
    int64_t out_strides[NT_REDUCE_MAX_DIMS];
} nt_reduce_arguments;

#endif
