/* Launches of short kernels, for which the gap after the previous one is much of the time. */
#ifndef NT_CUDA_RUNTIME_DEPENDENT_LAUNCH_H
#define NT_CUDA_RUNTIME_DEPENDENT_LAUNCH_H

#include "cuda/runtime/launch.h"

/* nt_cuda_launch for a kernel that begins with follow_previous_kernel
 * (device/ptx_dependent_launch.cuh). On Hopper it starts while the previous one ends, unless
 * NOVATORCH_EARLY_LAUNCH=0. */
void nt_cuda_launch_early(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                          const void *arguments, size_t argument_bytes);

#endif
