/* The candidates that run matmul_hopper.cu. */
#ifndef NT_CUDA_MATMUL_MATMUL_HOPPER_H
#define NT_CUDA_MATMUL_MATMUL_HOPPER_H

#include "cuda/matmul/matmul_tiles.h"

/* Launches the work of one of nt_hopper_candidates. `file` is that kernel's, or includes it. The
 * rows of an aligned result may be further apart than they are long. */
void nt_launch_hopper(nt_tile_work *work, const char *file, int64_t out_pitch);

#endif
