/* What is particular to NVIDIA's GPUs: why one cannot be used, kernels of the caller's own, and how
 * kernels are compiled and cached. */
#ifndef NOVATORCH_CUDA_H
#define NOVATORCH_CUDA_H

#include "novatorch/tensor.h"

/* NULL if a GPU is usable, the machine has no NVIDIA card, or CUDA_VISIBLE_DEVICES is empty or -1;
 * otherwise the cause and its cure. The text lasts as long as the process. It never fails. */
NT_API const char *nt_cuda_problem(void);
/* Whether a call has started the driver, after which a forked child cannot use the GPU. */
NT_API bool nt_cuda_is_initialized(void);

/* What was found of CUDA. A version is 1000 * major + 10 * minor, or 0 if the part is missing. The
 * texts last as long as the process, and are NULL for what is missing. */
typedef struct {
    int driver_version; /* the newest CUDA that it runs */
    int nvrtc_version;
    int oldest_version;                         /* of either that novatorch works with */
    int oldest_capability;                      /* 10 * major + minor */
    const char *driver_problem, *nvrtc_problem; /* cause and cure; NULL if there is none */
    const char *nvrtc_path;
    const char *exported_kernels; /* the folder that NOVATORCH_KERNELS names */
} nt_cuda_installation;

NT_API nt_cuda_installation nt_cuda_installed(void); /* never fails */

/* Where that library is, which it opens to find out. NULL if there is none. They never fail. */
NT_API const char *nt_cublaslt_path(void);
NT_API const char *nt_cusolver_path(void);

/* The architecture that kernels are compiled for on that GPU, such as "sm_90a" or "compute_80": the
 * best that NVRTC knows and the driver loads. */
NT_API nt_label nt_cuda_architecture(nt_device device);
/* Those that would be tried after it, the best first, with spaces between. */
NT_API nt_label nt_cuda_fallback_architectures(nt_device device);

/* A kernel of the caller's own. */
typedef struct nt_custom_kernel nt_custom_kernel;

/* Compiles the `extern "C" __global__` function `name` of the CUDA C++ `source` for the current
 * GPU, or finds it in the cache. Its parameters, 64 at most, are pointers and numbers. */
NT_API nt_custom_kernel *nt_compile_kernel(const char *source, const char *name);

/* A size of 0 stands for 1. */
typedef struct {
    int64_t blocks[3];
    int threads[3];
    size_t shared_bytes; /* dynamic */
} nt_launch_shape;

/* Launches on the current stream of the tensors' GPU. A pointer takes a contiguous tensor of its
 * type, or NULL; unless it points to const, that tensor counts as written in place. A number takes
 * nt_number, nt_integer or nt_boolean, and must be able to hold it. No gradient flows through. */
NT_API void nt_launch_kernel(const nt_custom_kernel *kernel, nt_launch_shape shape,
                             nt_tensors arguments);

/* After NT_ERROR_COMPILE: NVRTC's nvrtcResult and its whole log. They outlast nt_error_clear, until
 * this thread's next failed compilation. */
NT_API int nt_compile_error_code(void);
NT_API const char *nt_compile_log(void);

typedef struct {
    int64_t hits, misses, evictions;
} nt_cache_counts;

typedef struct {
    const char *folder; /* NULL if there is none, and every process compiles afresh */
    int64_t entries, bytes;
    int64_t max_entries, max_bytes, max_days;
    nt_cache_counts process; /* a miss is a compilation */
    nt_cache_counts total;   /* of every process, since the cache was last cleared */
} nt_cache_stats;

/* The cache of compiled kernels on disk. None of these needs a GPU. */
NT_API nt_cache_stats nt_kernel_cache_stats(void);
/* Returns how many kernels it removed. */
NT_API int64_t nt_kernel_cache_clear(void);
/* Copies every kernel into `folder`, which it creates, and returns how many. A program that finds
 * that folder in NOVATORCH_KERNELS needs nothing of CUDA but the driver. */
NT_API int64_t nt_kernel_cache_export(const char *folder);
/* Takes kernels from `folder`, as NOVATORCH_KERNELS does, which goes before it. Call it before
 * anything looks for a GPU. False, with no error, if there is no such folder. */
NT_API bool nt_use_kernels(const char *folder);
/* In place of its GPUs, the process gets ones of this compute capability, such as 86, one for each
 * number of multiprocessors. Their kernels are compiled and cached but never run, so reading a
 * value is an error. Call it before anything looks for a GPU. */
NT_API void nt_cuda_dry_run(int capability, nt_ints processors);

#endif
