/* The device interface: what the tensor room asks of a GPU's runtime. */
#ifndef NT_TENSOR_BACKEND_H
#define NT_TENSOR_BACKEND_H

#include "base/object.h"
#include "novatorch/device.h"

#define NT_MAX_GPUS 16

/* Its memory is never freed, so that the allocator can key on its address. */
struct nt_stream {
    nt_object object;
    nt_device device;
    void *handle; /* NULL for the default stream, which is CUDA's legacy one */
    int priority;
    bool is_side_stream; /* made by nt_stream_new, on a GPU */
    nt_stream *next_spare;
};

typedef struct nt_capture nt_capture;

typedef enum {
    NT_HOST_TO_DEVICE,
    NT_DEVICE_TO_HOST, /* waits for the stream */
    NT_DEVICE_TO_PINNED,
    NT_DEVICE_TO_DEVICE
} nt_copy_direction;

typedef struct {
    int capability; /* 10 * major + minor, of the card itself */
    double processor_clocks_per_second, bytes_per_second; /* of all processors; 0 if unknown */
} nt_gpu_peaks;

/* Each function makes GPU `index` current on the calling thread if it must, and reports failure
 * through nt_fail. Those marked "always" also run after an error, and set none. Those marked
 * "waits" bracket themselves with nt_blocking_begin, can be cancelled, and report a bad index that
 * a kernel met. */
typedef struct {
    int (*count)(void);      /* always; 0 if the GPUs cannot be used */
    bool (*open)(int index); /* cheap when repeated; its error gives cause and cure */
    /* Other code is to see our memory or streams, so from now on no launch may be put off. */
    void (*share)(void);
    /* Waits for launches that were put off until their kernels compile. The others do too where
     * they must, but some of them without pausing the host language. */
    void (*await_compiler)(void);
    void (*describe)(int index, nt_device_properties *properties);
    nt_gpu_peaks (*peaks)(int index);
    bool (*can_access_peer)(int index, int peer);
    void (*memory_info)(int index, size_t *free_bytes, size_t *total_bytes);
    void (*synchronize)(int index); /* waits */

    /* The launches between these two may be collected and replayed as a graph, if they resemble
     * those of earlier batches with the same `memory`, which starts as NULL. Call batch_end only if
     * batch_begin returned true. It runs after an error too, and is false if a launch failed. */
    bool (*batch_begin)(void **memory);
    bool (*batch_end)(void);
    void (*batch_forget)(void *memory); /* always */

    /* Between the first two, this thread's kernel launches go into a new object, the caller's, and
     * not to their stream. Nothing else may be issued, and no kernel may have a workspace. */
    nt_capture *(*capture_begin)(void);
    void (*capture_end)(void); /* always */
    void (*capture_launch)(nt_capture *capture, const nt_stream *stream);

    /* NULL with no error means out of memory. Pinned memory serves every GPU. */
    void *(*allocate)(int index, size_t bytes);
    void (*release)(int index, void *memory); /* always */
    void *(*allocate_pinned)(int index, size_t bytes);
    void (*release_pinned)(int index, void *memory); /* always */
    /* Ordered on the stream. Pageable host memory may be reused on return from a copy to
     * the GPU. */
    void (*copy)(void *to, const void *from, size_t bytes, nt_copy_direction direction,
                 const nt_stream *stream);
    /* Lets copies between two GPUs go directly, if they can. Cheap when repeated. */
    void (*enable_peer_access)(int index, int peer);

    void *(*stream_create)(int index, int priority); /* it does not wait for the default stream */
    bool (*stream_done)(const nt_stream *stream);
    void (*stream_synchronize)(const nt_stream *stream); /* waits */
    void (*stream_wait_event)(const nt_stream *stream, void *event);

    void *(*event_create)(int index, bool timing);
    void (*event_destroy)(int index, void *event); /* always */
    void (*event_record)(void *event, const nt_stream *stream);
    bool (*event_done)(int index, void *event);
    void (*event_synchronize)(int index, void *event); /* waits */
    double (*event_elapsed_ms)(int index, void *start, void *end);

    void (*range_begin)(const char *name); /* always; for the GPU maker's own profilers */
    void (*range_end)(void);
} nt_gpu_backend;

/* Filled at start-up. */
extern const nt_gpu_backend *nt_gpu;

/* Fills the tables through which a room calls those below it. Cheap when repeated. In startup.c. */
void nt_startup(void);

/* Replaces defaults by the device that they stand for, and opens it. */
nt_device nt_device_resolve(nt_device device);
/* nt_current_stream, for a device that is already resolved. */
nt_stream *nt_stream_for(nt_device device);

#endif
