#include "cuda/runtime/dependent_launch.h"

#include "base/system.h"

static bool enabled;

static void read_switch(void) { enabled = nt_env_integer("NOVATORCH_EARLY_LAUNCH", 1) != 0; }

void nt_cuda_launch_early(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                          const void *arguments, size_t argument_bytes) {
    static nt_once once;
    nt_run_once(&once, read_switch);
    const nt_cuda_device *device = enabled ? nt_cuda_device_of(call) : NULL;
    grid.overlaps = device && device->has_wgmma;
    nt_cuda_launch(call, function, grid, arguments, argument_bytes);
}
