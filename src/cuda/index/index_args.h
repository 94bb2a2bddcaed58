/* The arguments of index.cu, index_ordered.cu and embedding.cu. This file is C and CUDA. */
#ifndef NT_CUDA_INDEX_INDEX_ARGS_H
#define NT_CUDA_INDEX_INDEX_ARGS_H

#include "cuda/device/fault.h"
#include "cuda/device/walk.h"
#include "dispatch/both/combining.h"

#define NT_INDEX_THREADS 256
#define NT_INDEX_UNROLL 4

/* What a kernel does at each position. */
#define NT_INDEX_READ 0
#define NT_INDEX_WRITE 1
#define NT_INDEX_COMBINE 2
#define NT_INDEX_LIST 3 /* notes the two offsets, for an ordered pass */

/* The order of the operands of a walk. The indices follow. */
enum { NT_INDEX_VALUES, NT_INDEX_ARRAY, NT_INDEX_FIRST };

typedef struct {
    int64_t size, stride;
} nt_indexed_dimension;

typedef struct {
    nt_fault_sink sink; /* with no fault, bad indices are skipped in silence */
    int32_t wrap;
    int64_t skipped;            /* an index that is passed over, or -1 */
    int64_t *targets, *sources; /* NT_INDEX_LIST: offsets in the array (-1: none) and the values */
    nt_sum_table table;         /* NT_INDEX_COMBINE of 16-bit floats */
    nt_indexed_dimension dimensions[NT_WALK_MAX_DIMS];
    nt_walk walk;
    nt_walker operands[NT_INDEX_FIRST + NT_WALK_MAX_DIMS];
} nt_index_arguments;

typedef struct {
    nt_sum_table table;
    void *array;
} nt_table_arguments;

typedef struct {
    const int64_t *targets, *sources;
    const int64_t *order; /* sorts the targets, stably */
    int64_t count;
    nt_walk slice; /* what lies at each target and source */
    nt_walker operands[NT_INDEX_FIRST];
} nt_ordered_arguments;

#define NT_EMBEDDING_ROWS (NT_INDEX_THREADS / 32) /* of a block: one for each warp */

typedef struct {
    const void *gradient;
    const int64_t *ids;
    void *out;
    void *sums;     /* of the compute dtype, zeroed: `out` itself, or a row for each id */
    int64_t *slots; /* for each row of `out`, zeroed: 1 + its row of `sums`. NULL: the same row */
    int64_t count, rows, width, padding_index;
} nt_embedding_arguments;

#endif
