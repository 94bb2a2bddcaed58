#include "cuda/runtime/function.h"

#include <inttypes.h>

#include "base/compiler.h"

#define MAX_THREADS 1024
#define MAX_THREADS_Z 64
#define MAX_BLOCKS_YZ 65535

static bool find_in(void *module, nt_cuda_function *function) {
    const char *entry = function->entry;
    const int result = nt_cu.cuModuleGetFunction(&function->handle, module, entry);
    if (result == NT_CU_NOT_FOUND)
        nt_fail(NT_ERROR_VALUE, "the source has no kernel %s; declare it extern \"C\" __global__",
                entry);
    int static_bytes = 0;
    if (!nt_driver_ok(result, entry) ||
        !nt_driver_ok(
            nt_cu.cuFuncGetAttribute(&static_bytes, NT_CU_STATIC_SHARED_BYTES, function->handle),
            entry))
        return false;
    size_t offset = 0;
    if (nt_cu.cuFuncGetParamInfo)
        nt_cu.cuFuncGetParamInfo(function->handle, 0, &offset, &function->argument_bytes);
    /* This only lifts the limit of 48 KB. What a launch asks for decides its occupancy. */
    function->shared_bytes = function->card->facts.shared_bytes - (size_t)static_bytes;
    return nt_driver_ok(nt_cu.cuFuncSetAttribute(function->handle, NT_CU_DYNAMIC_SHARED_BYTES,
                                                 (int)function->shared_bytes),
                        entry);
}

bool nt_function_load(nt_cuda_function *function) {
    if (function->is_loaded) return true;
    void *module = nt_module_load(function->module);
    nt_lock(&function->loading);
    if (module && !function->is_loaded) function->is_loaded = find_in(module, function);
    nt_unlock(&function->loading);
    return function->is_loaded;
}

nt_cuda_grid nt_grid_without_zeros(nt_cuda_grid grid) {
    for (int axis = 0; axis < 3; axis++) {
        if (grid.blocks[axis] == 0) grid.blocks[axis] = 1;
        if (grid.threads[axis] == 0) grid.threads[axis] = 1;
    }
    return grid;
}

bool nt_grid_fits(const char *op, const nt_cuda_function *function, nt_cuda_grid grid) {
    grid = nt_grid_without_zeros(grid);
    const int64_t *blocks = grid.blocks;
    const int *threads = grid.threads;
    const size_t shared_limit =
        function->is_loaded ? function->shared_bytes : function->card->facts.shared_bytes;
    if ((uint64_t)blocks[0] > INT32_MAX || (uint64_t)blocks[1] > MAX_BLOCKS_YZ ||
        (uint64_t)blocks[2] > MAX_BLOCKS_YZ)
        nt_fail(NT_ERROR_RUNTIME,
                "%s: a grid of [%" PRId64 ", %" PRId64 ", %" PRId64 "] blocks is beyond the GPU's "
                "[%d, %d, %d]; split the work",
                op, blocks[0], blocks[1], blocks[2], INT32_MAX, MAX_BLOCKS_YZ, MAX_BLOCKS_YZ);
    else if ((unsigned)threads[0] > MAX_THREADS || (unsigned)threads[1] > MAX_THREADS ||
             (unsigned)threads[2] > MAX_THREADS_Z ||
             threads[0] * threads[1] * threads[2] > MAX_THREADS)
        nt_fail(NT_ERROR_RUNTIME,
                "%s: got a block of [%d, %d, %d] threads; use at most %d in all, and %d along z",
                op, threads[0], threads[1], threads[2], MAX_THREADS, MAX_THREADS_Z);
    else if (grid.shared_bytes > shared_limit)
        nt_fail(NT_ERROR_RUNTIME,
                "%s: a block asks for %zu bytes of dynamic shared memory; this GPU allows it %zu",
                op, grid.shared_bytes, shared_limit);
    else return true;
    return false;
}

bool nt_function_launch(const char *op, const nt_cuda_function *function, nt_cuda_grid grid,
                        const nt_stream *stream, void **arguments) {
    if (!nt_grid_fits(op, function, grid)) return false;
    grid = nt_grid_without_zeros(grid);
    nt_cu_launch launch = {.shared_bytes = (unsigned)grid.shared_bytes, .stream = stream->handle};
    for (int axis = 0; axis < 3; axis++) {
        launch.blocks[axis] = (unsigned)grid.blocks[axis];
        launch.threads[axis] = (unsigned)grid.threads[axis];
    }
    if (grid.cluster > 1 || grid.is_dependent) {
        nt_cu_launch_attribute attributes[] = {
            {NT_CU_PROGRAMMATIC_SERIALIZATION, {grid.is_dependent}},
            {NT_CU_CLUSTER_DIMENSION, {(unsigned)grid.cluster, 1, 1}}};
        launch.attributes = attributes;
        launch.attribute_count = grid.cluster > 1 ? 2 : 1;
        return nt_driver_ok(nt_cu.cuLaunchKernelEx(&launch, function->handle, arguments, NULL), op);
    }
    return nt_driver_ok(nt_cu.cuLaunchKernel(function->handle, launch.blocks[0], launch.blocks[1],
                                             launch.blocks[2], launch.threads[0], launch.threads[1],
                                             launch.threads[2], launch.shared_bytes, launch.stream,
                                             arguments, NULL),
                        op);
}

bool nt_work_perform(const nt_stream_work *work) {
    if (!nt_card_enter(work->stream->device.index)) return false;
    if (!work->function)
        return nt_driver_ok(
            nt_cu.cuMemsetD8Async(work->memory, 0, work->bytes, work->stream->handle), work->op);
    if (!nt_function_load(work->function)) return false;
    if (work->bytes < work->function->argument_bytes)
        return nt_fail(NT_ERROR_RUNTIME, "%s: the kernel takes %zu bytes of arguments, but got %zu",
                       work->op, work->function->argument_bytes, work->bytes);
    void *addresses[] = {work->memory};
    return nt_function_launch(work->op, work->function, work->grid, work->stream, addresses);
}
