/* What a launcher needs: facts about the GPU, a compiled kernel, and a launch.
 *
 * A kernel takes one struct by value. That struct stands in a header named *_args.h, which both the
 * launcher and the kernel include. The library embeds the text of each file that cuda.cmake names,
 * and kernel source includes one by its path below src/, as C does. */
#ifndef NT_CUDA_RUNTIME_LAUNCH_H
#define NT_CUDA_RUNTIME_LAUNCH_H

#include "base/text.h"
#include "dispatch/kernel.h"

typedef struct {
    int index;
    int sm;         /* the capability that kernels are compiled for: 75, 80, 86, 89, 90, 100, 120 */
    bool has_wgmma; /* they are compiled for sm_90a, and see NT_HAS_WGMMA defined */
    bool has_nvrtc_13; /* they are compiled, or were exported, by NVRTC 13 or later */
    int processors;
    size_t shared_bytes; /* the most that one block may ask for */
    void *fault;         /* the nt_fault of device/fault.h, as kernels address it */
} nt_cuda_device;

/* The call's GPU, made current on this thread. NULL after an error. */
const nt_cuda_device *nt_cuda_device_of(const nt_call *call);

/* `#define name value`. The name is a string literal. */
typedef struct {
    const char *name;
    int64_t value;
} nt_define;

typedef struct {
    const nt_define *items;
    int count;
} nt_defines;

#define NT_DEFINES(...)                             \
    ((nt_defines){(const nt_define[]){__VA_ARGS__}, \
                  sizeof((nt_define[]){__VA_ARGS__}) / sizeof(nt_define)})
#define NT_NO_DEFINES ((nt_defines){NULL, 0})

typedef struct nt_cuda_function nt_cuda_function;

/* The extern "C" kernel `entry` of src/cuda/`file`, both literals. The file is compiled whole, once
 * for each set of defines, after prelude.cuh. A repeated call is one hash look-up. NULL on failure,
 * though a kernel that is compiled in the background fails only at a later call. */
nt_cuda_function *nt_cuda_kernel(const nt_call *call, const char *file, const char *entry,
                                 nt_defines defines);

/* The same for source that `write` makes from `key` alone. Keys are compared as bytes, so zero
 * their padding. `write` runs only when this process has not met the key. */
nt_cuda_function *nt_cuda_generated(const nt_call *call, const char *entry,
                                    void (*write)(nt_text *source, const void *key),
                                    const void *key, size_t key_bytes);

/* The same on GPU `index` for a whole text, with no prelude. Both strings must last for good. */
nt_cuda_function *nt_cuda_standalone(int index, const char *text, const char *entry);

/* A size of 0 stands for 1. Blocks beyond the GPU's limits are an error. */
typedef struct {
    int64_t blocks[3];
    int threads[3];
    size_t shared_bytes; /* dynamic; the limit of 48 KB is lifted as needed */
    int cluster;         /* blocks of a cluster, along x; needs sm_90 */
    /* Programmatic dependent launch, for a kernel that calls follow_previous_kernel. From sm_90
     * on it starts while the previous one ends, unless NOVATORCH_EARLY_LAUNCH=0. */
    bool is_dependent;
} nt_cuda_grid;

/* Launches on the call's stream. Does nothing after an error. `arguments` is at most 4 KB. */
void nt_cuda_launch(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                    const void *arguments, size_t argument_bytes);

static inline void nt_cuda_launch_dependent(const nt_call *call, nt_cuda_function *function,
                                            nt_cuda_grid grid, const void *arguments,
                                            size_t argument_bytes) {
    grid.is_dependent = true;
    nt_cuda_launch(call, function, grid, arguments, argument_bytes);
}

/* Sets device bytes to zero, on the call's stream. */
void nt_cuda_zero(const nt_call *call, void *memory, size_t bytes);

/* Launches may be put off while their kernels compile (backlog.h). Call this before giving the
 * call's stream to a library or to the driver. It leaves the GPU current. False after an error. */
bool nt_cuda_flush(const nt_call *call);

#endif
