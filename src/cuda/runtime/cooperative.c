#include "cuda/runtime/cooperative.h"

#include "cuda/runtime/function.h"

/* From cuda.h. */
enum { COOPERATIVE = 2, TOO_LARGE = 720, NOT_SUPPORTED = 801 };

bool nt_cuda_launch_cooperative(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                                const void *arguments) {
    if (!function || !nt_cuda_flush(call) || !nt_function_load(function) ||
        !nt_grid_fits(call->name, function, grid))
        return false;
    grid = nt_grid_without_zeros(grid);
    nt_cu_launch_attribute attribute = {COOPERATIVE, {1}};
    nt_cu_launch launch = {.shared_bytes = (unsigned)grid.shared_bytes,
                           .stream = call->stream->handle,
                           .attributes = &attribute,
                           .attribute_count = 1};
    for (int axis = 0; axis < 3; axis++) {
        launch.blocks[axis] = (unsigned)grid.blocks[axis];
        launch.threads[axis] = (unsigned)grid.threads[axis];
    }
    void *addresses[] = {(void *)arguments};
    const int result = nt_cu.cuLaunchKernelEx(&launch, function->handle, addresses, NULL);
    return result != TOO_LARGE && result != NOT_SUPPORTED && nt_driver_ok(result, call->name);
}
