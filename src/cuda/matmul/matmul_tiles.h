/* What our own matmul kernels share on the host: how to cut the work, the copies before a
 * kernel and the sum of its splits after it. */
#ifndef NT_CUDA_MATMUL_MATMUL_TILES_H
#define NT_CUDA_MATMUL_MATMUL_TILES_H

#include "cuda/matmul/matmul.h"

/* Whether each line of a, or of b, is whole runs of 16 aligned bytes. */
bool nt_a_is_whole_runs(const nt_matmul_shape *shape);
bool nt_b_is_whole_runs(const nt_matmul_shape *shape);

/* Completes a configuration from its tiling, with the split of k that should be fastest. */
bool nt_configure_tiles(const nt_matmul_job *job, nt_matmul_config *config);

/* What the main kernel sees, once operands are packed and the result is diverted to partial sums.
 */
typedef struct {
    const nt_matmul_job *job;
    const nt_matmul_config *config;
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
bool nt_run_tiles(const nt_matmul_job *job, const nt_matmul_config *config,
                  void (*launch)(nt_tile_work *work));

/* Launches the work of one of nt_hopper_candidates. `file` is that kernel's, or includes it. The
 * rows of an aligned result may be further apart than they are long. */
void nt_launch_hopper(nt_tile_work *work, const char *file, int64_t out_pitch);

#endif
