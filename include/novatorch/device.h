/* Devices, streams, events, memory statistics and the settings that steer kernels. */
#ifndef NOVATORCH_DEVICE_H
#define NOVATORCH_DEVICE_H

#include "novatorch/core.h"

typedef enum {
    NT_DEVICE_DEFAULT, /* stands for nt_default_device() wherever a device is passed in */
    NT_DEVICE_CPU,
    NT_DEVICE_CUDA,
    NT_DEVICE_META, /* tensors with a shape and no values */
    NT_DEVICE_TYPE_COUNT
} nt_device_type;

typedef struct {
    nt_device_type type;
    int index; /* -1 stands for the thread's current GPU */
} nt_device;

#define NT_CPU ((nt_device){NT_DEVICE_CPU, 0})
#define NT_CUDA(index) ((nt_device){NT_DEVICE_CUDA, (index)})

/* A short text returned by value, for messages: `nt_device_text(device).str`. */
typedef struct {
    char str[272];
} nt_label;

NT_API nt_label nt_device_text(nt_device device);
/* "cpu", "cuda", "cuda:1" or "meta". It does not check that the device exists. */
NT_API nt_device nt_device_parse(const char *text);
NT_API bool nt_same_device(nt_device a, nt_device b);

/* Where factories put tensors; the CPU at first. It belongs to the thread. */
NT_API nt_device nt_default_device(void);
NT_API void nt_set_default_device(nt_device device);
/* The current GPU if one is usable, and otherwise the CPU. */
NT_API nt_device nt_best_device(void);

/* The number of usable GPUs. The first call opens the driver. It never fails. */
NT_API int nt_cuda_device_count(void);
NT_API int nt_cuda_current_device(void);
NT_API void nt_cuda_set_device(int index);
/* Whether one GPU can reach the other's memory. Copies between them then go directly. */
NT_API bool nt_cuda_can_access_peer(int index, int peer);

/* For memory that another library lends: its GPU, and a wait for a CUstream that works on it. */
NT_API nt_device nt_cuda_device_of_address(const void *address);
NT_API void nt_cuda_synchronize_handle(nt_device device, void *stream);

typedef struct {
    char name[256];
    int major, minor; /* compute capability */
    int processors;   /* SMs or cores */
    size_t total_bytes, l2_bytes;
} nt_device_properties;

NT_API nt_device_properties nt_device_describe(nt_device device);
/* Waits for all the work of the device, and reports a bad index that a kernel met. */
NT_API void nt_synchronize(nt_device device);

typedef struct nt_stream nt_stream;
typedef struct nt_event nt_event;

/* A lower `priority` runs sooner; 0 is ordinary. On the CPU all work is done when it is issued. */
NT_API nt_stream *nt_stream_new(nt_device device, int priority);
/* For a stream that reads only what it has waited for itself, such as one that prefetches batches.
 * Unlike the others, its existence does not make blocking copies to a GPU wait for the GPU. */
NT_API nt_stream *nt_private_stream_new(nt_device device, int priority);
NT_API nt_stream *nt_default_stream(nt_device device); /* borrowed, and never freed */
NT_API nt_stream *nt_current_stream(nt_device device); /* borrowed */
/* Ops of this thread on the stream's device go to it from now on. The thread keeps a reference. */
NT_API void nt_set_stream(nt_stream *stream);
NT_API nt_device nt_stream_device(const nt_stream *stream);
NT_API void *nt_stream_handle(const nt_stream *stream); /* the CUstream */
NT_API bool nt_stream_done(nt_stream *stream);
NT_API void nt_stream_synchronize(nt_stream *stream);
NT_API void nt_stream_wait_event(nt_stream *stream, nt_event *event);
NT_API void nt_stream_wait_stream(nt_stream *stream, nt_stream *other);

/* An event takes its device from the first stream that records it. Until then it counts as done. */
NT_API nt_event *nt_event_new(bool timing);
NT_API void nt_event_record(nt_event *event, nt_stream *stream);
NT_API bool nt_event_done(nt_event *event);
NT_API void nt_event_synchronize(nt_event *event);
NT_API double nt_event_elapsed_ms(nt_event *start, nt_event *end);

typedef struct {
    size_t allocated_bytes, peak_allocated_bytes; /* held by tensors */
    size_t reserved_bytes, peak_reserved_bytes;   /* taken from the system, the cache included */
    size_t allocations, segments;                 /* alive now */
    size_t retries, failures; /* how often the cache was released to make room; in vain */
} nt_memory_stats;

NT_API nt_memory_stats nt_memory_stats_of(nt_device device);
NT_API void nt_reset_peak_memory(nt_device device);
/* What the system reports for the whole device, other processes included. */
NT_API void nt_memory_info(nt_device device, size_t *free_bytes, size_t *total_bytes);
/* Returns unused cached memory of every device to the system. */
NT_API void nt_empty_cache(void);

/* Process-wide switches, with PyTorch's defaults. */
typedef enum {
    NT_FLAG_DETERMINISTIC,    /* off: every op repeats bit for bit */
    NT_FLAG_MATMUL_TF32,      /* off: float32 matmuls may round their operands to TF32 */
    NT_FLAG_CONV_TF32,        /* on: the same for convolutions */
    NT_FLAG_CONV_BENCHMARK,   /* off: convolutions time their candidates at once */
    NT_FLAG_CUDNN,            /* on: convolutions may use cuDNN */
    NT_FLAG_AUTOTUNE_AT_ONCE, /* off: every op times its candidates at its first call */
    NT_FLAG_COUNT
} nt_flag;

/* NOVATORCH_NO_TF32=1 holds the two TF32 flags off. */
NT_API bool nt_flag_get(nt_flag flag);
NT_API void nt_flag_set(nt_flag flag, bool on);

/* Threads of CPU ops. The default follows OMP_NUM_THREADS, CPU affinity and the cgroup's quota. */
NT_API int nt_num_threads(void);
NT_API void nt_set_num_threads(int count);
/* While on, the calling thread runs its CPU ops alone. It is for work beside a training loop, such
 * as loading data, which a second pool of spinning threads would slow. Returns the old setting. */
NT_API bool nt_set_single_threaded(bool on);
/* Whether OpenBLAS was found for matmuls on the CPU, which otherwise use a kernel of ours. */
NT_API bool nt_has_blas(void);

/* Adds a folder to search for optional libraries (such as NVRTC or OpenBLAS): a Python
 * `site-packages`, whose wheels are laid out as their makers publish them. Call it before use. */
NT_API void nt_add_package_folder(const char *folder);

#endif
