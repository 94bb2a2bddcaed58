/* The arguments of reduce.cu, scan.cu and sort.cu. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_REDUCE_ARGS_H
#define NT_CUDA_REDUCE_REDUCE_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    NT_REDUCE_MAX_DIMS = 12,
    NT_REDUCE_THREADS = 256,
    NT_REDUCE_BLOCKS_PER_PROCESSOR = 4,
    NT_REDUCE_BATCH = 8,          /* loads that a thread has in flight */
    NT_REDUCE_PARTIAL_BYTES = 16, /* the most that a partial result takes */
    NT_SCAN_THREADS = 128,
    NT_SCAN_BATCH = 8,
    NT_SORT_THREADS = 512,
    NT_SORT_TILE = 2048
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

/* Each line along the middle of [outer, length, inner] is cut into `chunks` of `chunk_length`. */
typedef struct {
    const void *in;
    void *out;    /* NULL: write each chunk's total instead */
    void *totals; /* wide [outer, inner, chunks]; beside `out`, their running totals, or NULL */
    int64_t outer, length, inner, chunks, chunk_length;
    int lanes; /* threads of a chunk: a power of two, at most 32 */
} nt_scan_arguments;

typedef struct {
    const void *in; /* values for sort_tiles, entries for sort_merge */
    void *entries;  /* where the sorted runs go; NULL in the last pass, which writes `positions` */
    int64_t *positions;
    int64_t rows, length;
    int64_t run; /* the length of the runs that sort_tiles makes, or that sort_merge pairs */
    int descending;
} nt_sort_arguments;

#endif
