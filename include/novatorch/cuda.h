/* What is particular to NVIDIA's GPUs: why one cannot be used, and how its kernels are compiled and
 * cached. */
#ifndef NOVATORCH_CUDA_H
#define NOVATORCH_CUDA_H

#include "novatorch/tensor.h"

/* NULL if a GPU is usable or the machine has no NVIDIA card; otherwise the cause and its cure. The
 * text lasts as long as the process. It never fails. */
NT_API const char *nt_cuda_problem(void);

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

#endif
