/* The arguments of the matmul kernels. This file is C and CUDA. */
#ifndef NT_CUDA_MATMUL_MATMUL_ARGS_H
#define NT_CUDA_MATMUL_MATMUL_ARGS_H

#include "cuda/device/fault.h"
#include "cuda/device/stage_args.h"
#include "cuda/device/tensor_map.h"

/* The unit in which the tensor-core kernels lay out shared memory: one word in each of its banks.
 */
#define NT_LINE_BYTES 128
/* Results leave a warp through shared memory, 16 lines at a time. */
#define NT_CHUNK_BYTES (16 * NT_LINE_BYTES)

/* Both operands are seen alike, as `extent` by k, where the extent is m for a and n for b. One is
 * "k-major" if neighbours in memory are neighbours in k. Strides count elements. */
typedef struct {
    const void *data;
    int64_t pitch, batch_stride;
} nt_matmul_operand;

/* What the sums of 8-bit operands are multiplied by: nothing, one factor for each operand, or
 * one for each row of a and each column of b. */
enum { NT_UNSCALED, NT_SCALED_WHOLE, NT_SCALED_BY_LINE };

typedef struct {
    const float *data;
    int64_t stride; /* zero if one factor serves all lines */
} nt_matmul_scale;

/* What the groups of a grouped matmul divide between them: the rows of a and of the result, where
 * each has a matrix of b; or k, where each has a matrix of the result. */
enum { NT_NO_GROUPS, NT_GROUPS_OF_ROWS, NT_GROUPS_OF_K };

/* A group's range of k, or its rows from the start of one tile on. */
typedef struct {
    int32_t group, begin, end;
} nt_group_part;

#define NT_GROUP_PLAN_THREADS 256

typedef struct {
    nt_fault_sink sink;
    const void *ends;
    nt_group_part *parts; /* there is `room` for so many, and then one whose end is their count */
    int32_t room, part_rows; /* the second is 0 for groups of k */
    int64_t total;
    uint16_t *out;
    int64_t row_words; /* of `out`; 0 for groups of k */
} nt_group_plan_args;

/* A work item is one tile of one matrix over one split of k. With several splits, `out` takes their
 * partial sums as [splits, batch, m, n], and matmul_sum_splits ends the work. */
typedef struct {
    nt_matmul_operand a, b;
    nt_matmul_scale a_scale, b_scale;
    const void *bias; /* of the result's dtype; may be NULL */
    void *out;
    const nt_group_part *parts; /* for groups of rows, `row_tiles` is their room */
    int64_t m, n, k;
    int64_t split_depth; /* how much of k each split takes; the last takes what is left */
    uint32_t batch, splits, row_tiles, column_tiles;
    uint32_t band;          /* rows of tiles that are worked on together, to share operands in L2 */
    nt_stage_args epilogue; /* if there is one, it takes the place of `out` */
} nt_matmul_args;

/* An epilogue's matrices can pass through the TMA, in boxes of half a chunk. */
#define NT_BOX_BYTES (NT_CHUNK_BYTES / 2)
#define NT_MAX_BOXED 2

typedef struct {
    nt_tensor_map a, b, c, d, results[NT_MAX_BOXED], inputs[NT_MAX_BOXED];
    nt_matmul_args common;
    /* The first clusters take one item each, and the others share the rest. So the SMs that whole
     * splits leave over can take a short last split of several tiles. */
    uint32_t single_item_clusters;
    /* For a b + c d: k goes on by so much, and from the whole step `second_from` on it is c's. */
    uint32_t added_depth, second_from;
    float *a_sums; /* with SUMS_A: [splits, column_tiles, m] */
} nt_matmul_hopper_args;

/* Copies matrices of `lines` by `length`, filling each line up to `pitch` with zeros. */
typedef struct {
    nt_matmul_operand from;
    void *to;
    int64_t lines, length, pitch;
    uint32_t line_tiles, length_tiles;
} nt_matmul_pack_args;

#define NT_PACK_TILE 64
/* Added to each line of the SIMT kernel's tiles, to spread transposing stores over the banks. */
#define NT_SIMT_PADDING 4

#endif
