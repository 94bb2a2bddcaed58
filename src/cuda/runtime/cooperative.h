/* Launches whose blocks all run at once, and so may wait for one another. */
#ifndef NT_CUDA_RUNTIME_COOPERATIVE_H
#define NT_CUDA_RUNTIME_COOPERATIVE_H

#include "cuda/runtime/launch.h"

/* Like nt_cuda_launch, but it waits for the compiler and joins no replayed graph. False, with
 * nothing launched and no error of its own, if the GPU cannot hold the whole grid. */
bool nt_cuda_launch_cooperative(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                                const void *arguments);

#endif
