#include "cuda/runtime/dry_driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "cuda/runtime/device.h"
#include "novatorch/cuda.h"

#define MEMORY_BYTES ((size_t)1 << 40)
enum { ALIGNMENT = 512, MAX_PROCESSORS = 1024 };

static struct {
    int capability, count, processors[NT_MAX_GPUS];
    atomic_uintptr_t used_bytes;
} pretended;

void nt_cuda_dry_run(int capability, nt_ints processors) {
    bool fits =
        capability >= NT_OLDEST_SM && processors.count > 0 && processors.count <= NT_MAX_GPUS;
    for (int i = 0; fits && i < processors.count; i++)
        fits = processors.items[i] > 0 && processors.items[i] <= MAX_PROCESSORS;
    if (!fits)
        nt_fail(
            NT_ERROR_VALUE,
            "cuda_dry_run: pass a capability from %d on, and 1 to %d counts of processors up to %d",
            NT_OLDEST_SM, NT_MAX_GPUS, MAX_PROCESSORS);
    else if (nt_driver_was_sought())
        nt_fail(NT_ERROR_RUNTIME, "cuda_dry_run: call it before anything looks for a GPU");
    if (nt_failed()) return;
    pretended.capability = capability;
    for (int i = 0; i < processors.count; i++) pretended.processors[i] = (int)processors.items[i];
    pretended.count = processors.count;
}

bool nt_is_dry_run(void) { return pretended.count > 0; }

#if NT_GNU_C
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

#define DOES_NOTHING(name, parameters) \
    static int skip_##name parameters { return NT_CU_SUCCESS; }
NT_DRIVER_CALLS(DOES_NOTHING)

static int encode_tensor_map(void *map, int type, uint32_t rank, const void *data,
                             const uint64_t *sizes, const uint64_t *stride_bytes,
                             const uint32_t *box, const uint32_t *steps, int interleave,
                             int swizzle, int promotion, int fill) {
    return NT_CU_SUCCESS;
}

static int give_number(int *place, int number) {
    *place = number;
    return NT_CU_SUCCESS;
}

static int count_devices(int *count) { return give_number(count, pretended.count); }

static int get_device(int *device, int index) { return give_number(device, index); }

static int get_attribute(int *value, int attribute, int device) {
    switch (attribute) {
    case NT_CU_PROCESSORS: return give_number(value, pretended.processors[device]);
    case NT_CU_MAJOR: return give_number(value, pretended.capability / 10);
    case NT_CU_MINOR: return give_number(value, pretended.capability % 10);
    case NT_CU_BLOCK_SHARED_BYTES:
        return give_number(value, (int)nt_shared_bytes_of(pretended.capability));
    default: return give_number(value, 0);
    }
}

static int get_name(char *name, int bytes, int device) {
    snprintf(name, (size_t)bytes, "a dry run's sm_%d", pretended.capability);
    return NT_CU_SUCCESS;
}

static int get_memory(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = MEMORY_BYTES;
    return NT_CU_SUCCESS;
}

static int get_total_memory(size_t *bytes, int device) { return get_memory(bytes, bytes); }

/* Nothing touches the addresses, and none is given twice. */
static int allocate(void **memory, size_t bytes) {
    const uintptr_t taken = (uintptr_t)nt_round_up((int64_t)bytes + 1, ALIGNMENT);
    *memory = (void *)(MEMORY_BYTES + atomic_fetch_add(&pretended.used_bytes,
                                                       taken)); // NOLINT(performance-no-int-to-ptr)
    return NT_CU_SUCCESS;
}

static int allocate_on_host(void **memory, size_t bytes, unsigned flags) {
    *memory = nt_aligned_new(bytes);
    return *memory ? NT_CU_SUCCESS : NT_CU_OUT_OF_MEMORY;
}

static int free_on_host(void *memory) {
    nt_aligned_free(memory);
    return NT_CU_SUCCESS;
}

static int copy_to_host(void *to, const void *from, size_t bytes, void *stream) {
    nt_fail(NT_ERROR_DEVICE, "a value is read from the GPU, and a dry run computes none");
    return NT_CU_INVALID_VALUE;
}

static int open_context(void **context, int device) { return allocate(context, 0); }

static int new_object(void **object, unsigned flags) { return allocate(object, 0); }

static int new_stream(void **stream, unsigned flags, int priority) { return allocate(stream, 0); }

static int load_module(void **module, const void *image) { return allocate(module, 0); }

static int get_function(void **function, void *module, const char *name) {
    return allocate(function, 0);
}

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

nt_driver_calls nt_dry_driver_calls(void) {
#define SKIPPED(name, parameters) .name = skip_##name,
    nt_driver_calls calls = {NT_DRIVER_CALLS(SKIPPED)};
    calls.cuDeviceGetCount = count_devices;
    calls.cuDeviceGet = get_device;
    calls.cuDeviceGetName = get_name;
    calls.cuDeviceGetAttribute = get_attribute;
    calls.cuDeviceTotalMem_v2 = get_total_memory;
    calls.cuMemGetInfo_v2 = get_memory;
    calls.cuMemAlloc_v2 = allocate;
    calls.cuMemHostAlloc = allocate_on_host;
    calls.cuMemFreeHost = free_on_host;
    calls.cuMemcpyDtoHAsync_v2 = copy_to_host;
    calls.cuDevicePrimaryCtxRetain = open_context;
    calls.cuStreamCreateWithPriority = new_stream;
    calls.cuEventCreate = calls.cuGraphCreate = new_object;
    calls.cuModuleLoadData = load_module;
    calls.cuModuleGetFunction = get_function;
    return calls;
}

nt_symbol nt_dry_driver_symbol(const char *name) {
    return strcmp(name, "cuTensorMapEncodeTiled") == 0 ? (nt_symbol)encode_tensor_map : NULL;
}
