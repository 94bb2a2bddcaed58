/* The arguments of sort.cu, select.cu and search.cu. This file is C and CUDA. */
#ifndef NT_CUDA_SORT_SORT_ARGS_H
#define NT_CUDA_SORT_SORT_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

enum {
    NT_SORT_THREADS = 512,
    NT_SORT_TILE = 2048,
    NT_SELECT_BUCKETS = 256, /* the values of a digit, and the threads of a block */
    NT_SELECT_WARPS = NT_SELECT_BUCKETS / 32,
    NT_SELECT_BATCH = 8, /* loads that a thread has in flight */
    NT_SELECT_ALL_STEPS = -1,
    NT_SEARCH_THREADS = 256
};

typedef struct {
    const void *in; /* values for sort_tiles, entries for sort_merge */
    /* If not NULL, [rows, length]: the positions to sort, in rows of `pitch` values. */
    const int64_t *picked;
    void *entries; /* where the sorted runs go; NULL in the last pass, which writes `positions` */
    int64_t *positions; /* [rows, count], for the ranks from `first` on */
    int64_t rows, length, pitch, first, count;
    int64_t run; /* the length of the runs that sort_tiles makes, or that sort_merge pairs */
    int descending;
} nt_sort_arguments;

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
