/* The arguments of scan.cu. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_SCAN_ARGS_H
#define NT_CUDA_REDUCE_SCAN_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    NT_SCAN_THREADS = 128,
    NT_SCAN_BATCH = 8,       /* loads that a thread has in flight */
    NT_SCAN_TOTAL_BYTES = 16 /* the most that the total of a chunk takes */
};

/* Each line along the middle of [outer, length, inner] is cut into `chunks` of `chunk_length`. */
typedef struct {
    const void *in, *factors;
    void *out;    /* NULL: write each chunk's total instead */
    void *totals; /* [outer, inner, chunks]; beside `out`, their running totals, or NULL */
    int64_t outer, length, inner, chunks, chunk_length;
    int lanes; /* threads of a chunk: a power of two, at most 32 */
    int reverse;
} nt_scan_arguments;

#endif
