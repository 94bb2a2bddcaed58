/* The arguments of sort.cu, radix.cu, select.cu and search.cu. This file is C and CUDA. */
#ifndef NT_CUDA_SORT_SORT_ARGS_H
#define NT_CUDA_SORT_SORT_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    NT_SORT_THREADS = 512,
    NT_SORT_TILE = 2048,
    NT_RADIX_TILE = 4096,
    NT_RADIX_OFFSET_THREADS = 1024,
    NT_SELECT_BUCKETS = 256, /* the values of a digit, and the threads of a block */
    NT_SELECT_WARPS = NT_SELECT_BUCKETS / 32,
    NT_SELECT_BATCH = 8, /* loads that a thread has in flight */
    NT_SELECT_ALL_STEPS = -1,
    NT_SEARCH_THREADS = 256
};

/* What to sort, and where the ranks from `first` on go. */
typedef struct {
    const void *in;
    /* If not NULL, [rows, length]: the positions to sort, in rows of `pitch` values. Those of equal
     * values ascend. */
    const int64_t *picked;
    int64_t *positions; /* [rows, count] */
    void *values;       /* the same, or NULL */
    int64_t length, pitch, first, count;
    int descending;
} nt_sorted_rows;

typedef struct {
    nt_sorted_rows rows;
    int64_t row_count;
    int run;
} nt_sort_arguments;

typedef struct {
    nt_sorted_rows rows;
    void *keys[2]; /* [rows, length], between which the passes alternate */
    uint32_t *positions[2];
    uint32_t *counts, *totals; /* [rows, tiles, NT_SELECT_BUCKETS], and their sums over the tiles */
    uint32_t *varying;         /* zeroed; it gets a bit for each digit in which keys differ */
    uint32_t tiles;            /* of a row */
    int pass;
} nt_radix_arguments;

typedef struct {
    const void *in;
    int64_t *picked;      /* [rows, count]: the ranks from `first` on, in no order */
    uint32_t *histograms; /* [rows, digits, NT_SELECT_BUCKETS], zeroed; only with several blocks */
    uint32_t *tallies;    /* [rows, warps of a row, 2] */
    uint32_t length, first, count;
    uint32_t blocks, segment; /* blocks of a row, and values of a warp */
    int descending;
    int step; /* a digit's number; one more to tally, and two to write; or NT_SELECT_ALL_STEPS */
} nt_select_arguments;

typedef struct {
    const void *sorted, *values;
    int64_t *out;
    int64_t length, width, count; /* of a row of `sorted`, of one of `values`, and of all values */
    int right;
} nt_search_arguments;

#endif
