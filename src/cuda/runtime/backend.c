/* The device interface of tensor/backend.h, over the driver. */
#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/backlog.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/nvtx.h"
#include "cuda/runtime/replay.h"
#include "cuda/runtime/waiting.h"
#include "dispatch/apply.h"
#include "profile/laps.h"

/* A larger copy from pageable memory may wait for the stream. */
#define STAGED_COPY_BYTES (64 << 10)
#define RELAY_BYTES 4096

/* Streams are never destroyed. */
typedef struct made_stream {
    void *handle;
    struct made_stream *next;
} made_stream;

static _Atomic(made_stream *) made_streams[NT_MAX_GPUS];

static bool open_card(int index) {
    return !nt_failed() && nt_card_at(index) && nt_driver_is_sound();
}

static void share(void) {
    nt_laps_keep_apart();
    nt_backlog_close();
}

/* The profiler's events and NVTX's ranges need each kernel to be launched by itself. */
static bool batch_begin(void **memory) {
    return !nt_kernels_are_observed && nt_batch_begin(memory);
}

/* For what must follow the launches so far. */
static nt_card *enter_after_backlog(int index) {
    return nt_backlog_drain() ? nt_card_enter(index) : NULL;
}

/* Memory that a launch in the backlog may use cannot be released, and is lost if that one fails. */
static bool enter_to_release(int index) {
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    const bool entered = enter_after_backlog(index) != NULL;
    nt_error_put_back(&earlier);
    return entered;
}

static void describe(int index, nt_device_properties *properties) {
    const nt_card *card = nt_card_at(index);
    if (card) *properties = card->properties;
}

static void memory_info(int index, size_t *free_bytes, size_t *total_bytes) {
    if (nt_card_enter(index))
        nt_driver_ok(nt_cu.cuMemGetInfo_v2(free_bytes, total_bytes), "mem_get_info");
}

static bool poll_until_done(int (*query)(void *handle), void *handle) {
    nt_wait wait = {0};
    int result;
    while ((result = query(handle)) == NT_CU_NOT_READY)
        if (!nt_wait_for_gpu(&wait)) return false;
    return nt_driver_ok(result, "waiting for the GPU");
}

/* After the polling, `wait` only prints what kernels wrote and waits for other libraries. */
static void wait_on(int index, int (*query)(void *handle), int (*wait)(void *handle),
                    void *handle) {
    if (nt_failed()) return;
    nt_blocking_begin();
    nt_backlog_await();
    nt_card *card = enter_after_backlog(index);
    if (card && poll_until_done(query, handle) && nt_driver_ok(wait(handle), "waiting for the GPU"))
        nt_card_check_fault(card);
    nt_blocking_end();
}

static bool is_done(int index, int (*query)(void *handle), void *handle) {
    if (!nt_card_enter(index)) return false;
    const int result = query(handle);
    return result != NT_CU_NOT_READY && nt_driver_ok(result, "query");
}

static int wait_for_context(void *unused) {
    (void)unused;
    return nt_cu.cuCtxSynchronize();
}

static int query_our_streams(void *made) {
    int result = nt_cu.cuStreamQuery(NULL);
    for (const made_stream *stream = made; stream && result == NT_CU_SUCCESS; stream = stream->next)
        result = nt_cu.cuStreamQuery(stream->handle);
    return result;
}

static void synchronize(int index) {
    wait_on(index, query_our_streams, wait_for_context, made_streams[index]);
}

static bool allocated(int result) {
    return result != NT_CU_OUT_OF_MEMORY && nt_driver_ok(result, "allocating memory");
}

static void *allocate(int index, size_t bytes) {
    void *memory = NULL;
    return nt_card_enter(index) && allocated(nt_cu.cuMemAlloc_v2(&memory, bytes)) ? memory : NULL;
}

static void release(int index, void *memory) {
    if (enter_to_release(index)) nt_cu.cuMemFree_v2(memory);
}

static void *allocate_pinned(int index, size_t bytes) {
    void *memory = NULL;
    if (!nt_card_enter(index)) return NULL;
    const int result = nt_cu.cuMemHostAlloc(&memory, bytes, NT_CU_HOST_PORTABLE_AND_MAPPED);
    return allocated(result) ? memory : NULL;
}

static void release_pinned(int index, void *memory) {
    if (enter_to_release(index)) nt_cu.cuMemFreeHost(memory);
}

/* A copy to pageable memory waits inside the driver, where Ctrl-C cannot end it, so the waiting is
 * done beforehand. That takes two trips to the GPU; a few bytes save one by way of pinned memory.
 */
static void read_back(void *to, const void *from, size_t bytes, const nt_stream *stream) {
    static nt_mutex in_use;
    static void *pinned;
    if (bytes > RELAY_BYTES || !nt_try_lock(&in_use)) {
        if (poll_until_done(nt_cu.cuStreamQuery, stream->handle))
            nt_driver_ok(nt_cu.cuMemcpyDtoHAsync_v2(to, from, bytes, stream->handle), "copy");
        return;
    }
    if (!pinned) pinned = allocate_pinned(stream->device.index, RELAY_BYTES);
    /* After a failure the lock stays taken, since the copy may yet arrive. */
    if (!pinned) read_back(to, from, bytes, stream);
    else if (nt_driver_ok(nt_cu.cuMemcpyDtoHAsync_v2(pinned, from, bytes, stream->handle),
                          "copy") &&
             poll_until_done(nt_cu.cuStreamQuery, stream->handle)) {
        memcpy(to, pinned, bytes);
        nt_unlock(&in_use);
    }
}

static void copy(void *to, const void *from, size_t bytes, nt_copy_direction direction,
                 const nt_stream *stream) {
    if (bytes == 0 || nt_failed()) return;
    int (*const start)(void *, const void *, size_t, void *) =
        direction == NT_HOST_TO_DEVICE     ? nt_cu.cuMemcpyHtoDAsync_v2
        : direction == NT_DEVICE_TO_DEVICE ? nt_cu.cuMemcpyDtoDAsync_v2
                                           : nt_cu.cuMemcpyDtoHAsync_v2;
    const bool may_wait = direction == NT_DEVICE_TO_HOST ||
                          (direction == NT_HOST_TO_DEVICE && bytes > STAGED_COPY_BYTES);
    if (may_wait) nt_blocking_begin();
    nt_backlog_await();
    if (enter_after_backlog(stream->device.index)) {
        if (direction == NT_DEVICE_TO_HOST) read_back(to, from, bytes, stream);
        else nt_driver_ok(start(to, from, bytes, stream->handle), "copy");
    }
    if (may_wait) nt_blocking_end();
}

static bool can_access_peer(int index, int peer) {
    const nt_card *card = nt_card_at(index), *other = nt_card_at(peer);
    int can = 0;
    return card && other &&
           nt_driver_ok(nt_cu.cuDeviceCanAccessPeer(&can, card->handle, other->handle),
                        "can_device_access_peer") &&
           can;
}

/* Without it the driver stages each copy in host memory. Another library may have come first, and
 * a GPU takes at most eight peers unless they share an NVSwitch. */
static void enable_peer_access(int index, int peer) {
    static atomic_bool was_tried[NT_MAX_GPUS][NT_MAX_GPUS];
    if (nt_failed() || atomic_exchange(&was_tried[index][peer], true)) return;
    const nt_card *other = can_access_peer(index, peer) ? nt_card_enter(peer) : NULL;
    if (!other || !nt_card_enter(index)) return;
    const int result = nt_cu.cuCtxEnablePeerAccess(other->context, 0);
    if (result != NT_CU_PEER_ACCESS_ALREADY_ENABLED && result != NT_CU_TOO_MANY_PEERS)
        nt_driver_ok(result, "enabling peer access");
}

static void *stream_create(int index, int priority) {
    made_stream *made = nt_card_enter(index) ? nt_allocate(1, sizeof *made) : NULL;
    if (!made || !nt_driver_ok(nt_cu.cuStreamCreateWithPriority(
                                   &made->handle, NT_CU_STREAM_NON_BLOCKING, priority),
                               "Stream")) {
        free(made);
        return NULL;
    }
    while (!atomic_compare_exchange_weak(&made_streams[index], &made->next, made)) continue;
    return made->handle;
}

static bool stream_done(const nt_stream *stream) {
    nt_backlog_await();
    return nt_backlog_drain() && is_done(stream->device.index, nt_cu.cuStreamQuery, stream->handle);
}

static void stream_synchronize(const nt_stream *stream) {
    wait_on(stream->device.index, nt_cu.cuStreamQuery, nt_cu.cuStreamSynchronize, stream->handle);
}

static void stream_wait_event(const nt_stream *stream, void *event) {
    nt_laps_interrupt();
    if (nt_card_enter(stream->device.index))
        nt_driver_ok(nt_cu.cuStreamWaitEvent(stream->handle, event, 0), "wait_event");
}

static void *event_create(int index, bool timing) {
    void *event = NULL;
    if (nt_card_enter(index))
        nt_driver_ok(nt_cu.cuEventCreate(&event, timing ? 0 : NT_CU_EVENT_UNTIMED), "Event");
    return event;
}

static void event_destroy(int index, void *event) {
    if (nt_card_enter_quietly(index)) nt_cu.cuEventDestroy_v2(event);
}

static void event_record(void *event, const nt_stream *stream) {
    if (enter_after_backlog(stream->device.index))
        nt_driver_ok(nt_cu.cuEventRecord(event, stream->handle), "record");
}

static bool event_done(int index, void *event) { return is_done(index, nt_cu.cuEventQuery, event); }

static void event_synchronize(int index, void *event) {
    wait_on(index, nt_cu.cuEventQuery, nt_cu.cuEventSynchronize, event);
}

static double event_elapsed_ms(int index, void *start, void *end) {
    float milliseconds = 0.0F;
    if (!nt_card_enter(index)) return 0.0;
    const int result = nt_cu.cuEventElapsedTime(&milliseconds, start, end);
    if (result == NT_CU_NOT_READY)
        nt_fail(NT_ERROR_RUNTIME, "elapsed_time: an event has not happened yet; synchronize first");
    else nt_driver_ok(result, "elapsed_time");
    return (double)milliseconds;
}

const nt_gpu_backend nt_cuda_backend = {
    .count = nt_card_count,
    .open = open_card,
    .share = share,
    .await_compiler = nt_backlog_await,
    .batch_begin = batch_begin,
    .batch_end = nt_batch_end,
    .batch_forget = nt_replay_free,
    .capture_begin = nt_capture_begin,
    .capture_end = nt_capture_end,
    .capture_launch = nt_capture_launch,
    .describe = describe,
    .peaks = nt_card_peaks,
    .can_access_peer = can_access_peer,
    .memory_info = memory_info,
    .synchronize = synchronize,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .copy = copy,
    .enable_peer_access = enable_peer_access,
    .stream_create = stream_create,
    .stream_done = stream_done,
    .stream_synchronize = stream_synchronize,
    .stream_wait_event = stream_wait_event,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_done = event_done,
    .event_synchronize = event_synchronize,
    .event_elapsed_ms = event_elapsed_ms,
    .range_begin = nt_nvtx_begin,
    .range_end = nt_nvtx_end,
};
