/* Launches of short kernels, for which the gap after the previous one is much of the time. */
#ifndef NT_CUDA_LAUNCH_OVERLAP_H
#define NT_CUDA_LAUNCH_OVERLAP_H

#include "cuda/runtime/launch.h"

/* nt_cuda_launch for a kernel that begins with follow_previous_kernel (kernels/ptx_overlap.cuh). */
static inline void nt_cuda_launch_early(const nt_call *call, nt_cuda_function *function,
                                        nt_cuda_grid grid, const void *arguments,
                                        size_t argument_bytes) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    grid.overlaps = device && device->has_wgmma;
    nt_cuda_launch(call, function, grid, arguments, argument_bytes);
}

#endif
