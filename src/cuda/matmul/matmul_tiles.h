/* What our own matrix-product kernels share on the host: how to cut the work, the copies before a
 * kernel and the sum of its splits after it. */
#ifndef NT_CUDA_MATMUL_MATMUL_TILES_H
#define NT_CUDA_MATMUL_MATMUL_TILES_H

#include "cuda/matmul/matmul.h"

/* Whether each line of a, or of b, is whole runs of 16 aligned bytes. */
bool nt_a_is_whole_runs(const nt_product_shape *shape);
bool nt_b_is_whole_runs(const nt_product_shape *shape);

/* Completes a plan from its tiling, with the split of k that should be fastest. */
bool nt_plan_tiles(const nt_product *product, nt_matmul_plan *plan);

/* What the main kernel sees, once operands are packed and the result is diverted to partial sums.
 */
typedef struct {
    const nt_product *product;
    const nt_matmul_plan *plan;
    nt_matmul_args args;
    bool a_k_major, b_k_major, aligned_out, has_epilogue;
    nt_dtype result_dtype;
    int64_t items;
} nt_tile_work;

/* The kernel with the defines of matmul_tile.cuh, A_K_MAJOR, B_K_MAJOR, and its own.
 * It completes the arguments. */
nt_cuda_function *nt_tile_kernel(nt_tile_work *work, const char *file, const char *entry,
                                 nt_defines defines);

/* Packs, calls `launch`, and sums the splits. Returns true, for a candidate's `run`. */
bool nt_run_tiles(const nt_product *product, const nt_matmul_plan *plan,
                  void (*launch)(nt_tile_work *work));

#endif
