/* Streams and events, and which stream each thread is using. */
#include "tensor/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* Slot 0 is the host; GPU i has slot i + 1. */
enum { SLOTS = NT_MAX_GPUS + 1 };

static nt_stream default_streams[SLOTS];
static _Thread_local nt_stream *current_streams[SLOTS]; /* NULL stands for the default one */

struct nt_stream_set {
    nt_object object;
    nt_stream *streams[NT_MAX_GPUS]; /* NULL stands for the default one */
};

static _Thread_local nt_stream_set *current_set; /* made when it is asked for */
static _Thread_local int chosen_gpu_streams;     /* how many current streams are not the default */

static atomic_int side_streams; /* on GPUs, alive and not private */
static atomic_bool has_unawaited_copies[NT_MAX_GPUS];

static struct {
    nt_mutex mutex;
    nt_stream *first;
} spares;

static int slot_of(nt_device device) {
    return device.type == NT_DEVICE_CUDA ? device.index + 1 : 0;
}
static bool on_gpu(const nt_stream *stream) { return stream->device.type == NT_DEVICE_CUDA; }

static bool handle_ok(const char *op, const void *handle) {
    if (!handle) nt_fail(NT_ERROR_VALUE, "%s: got NULL for a stream or an event", op);
    return !nt_failed();
}

static void make_default_streams(void) {
    for (int slot = 0; slot < SLOTS; slot++) {
        atomic_init(&default_streams[slot].object.references, 1);
        default_streams[slot].device = slot ? NT_CUDA(slot - 1) : NT_CPU;
    }
}

static nt_stream *default_stream(int slot) {
    static nt_once once;
    nt_run_once(&once, make_default_streams);
    return &default_streams[slot];
}

nt_stream *nt_default_stream(nt_device device) {
    return default_stream(slot_of(nt_device_resolve(device)));
}

nt_stream *nt_stream_for(nt_device device) {
    nt_stream *chosen = current_streams[slot_of(device)];
    return chosen ? chosen : default_stream(slot_of(device));
}

nt_stream *nt_current_stream(nt_device device) { return nt_stream_for(nt_device_resolve(device)); }

static void forget_current_streams(void) {
    for (int slot = 0; slot < SLOTS; slot++) {
        nt_release(current_streams[slot]);
        current_streams[slot] = NULL;
    }
    nt_release(current_set);
    current_set = NULL;
    chosen_gpu_streams = 0;
}

void nt_set_stream(nt_stream *stream) {
    if (!stream || stream == nt_stream_for(stream->device)) return;
    nt_at_thread_exit(forget_current_streams);
    const int slot = slot_of(stream->device);
    nt_stream *old = current_streams[slot];
    current_streams[slot] = stream == default_stream(slot) ? NULL : nt_retain(stream);
    if (on_gpu(stream)) chosen_gpu_streams += !old - !current_streams[slot];
    nt_release(old);
    nt_release(current_set);
    current_set = NULL;
}

static void destroy_set(void *object) {
    nt_stream_set *set = object;
    for (int gpu = 0; gpu < NT_MAX_GPUS; gpu++) nt_release(set->streams[gpu]);
    free(set);
}

nt_stream_set *nt_current_streams(void) {
    if (current_set || chosen_gpu_streams == 0) return current_set;
    current_set = nt_object_new(sizeof *current_set, destroy_set);
    for (int gpu = 0; current_set && gpu < NT_MAX_GPUS; gpu++)
        current_set->streams[gpu] = nt_retain(current_streams[gpu + 1]);
    return current_set;
}

nt_stream *nt_stream_in(const nt_stream_set *set, int gpu) {
    return set && set->streams[gpu] ? set->streams[gpu] : default_stream(gpu + 1);
}

void nt_set_streams(nt_stream_set *set) {
    nt_retain(set);
    for (int gpu = 0; gpu < NT_MAX_GPUS; gpu++) nt_set_stream(nt_stream_in(set, gpu));
    nt_release(current_set);
    current_set = set;
}

bool nt_same_streams(const nt_stream_set *a, const nt_stream_set *b) {
    return a == b || (a && b && memcmp(a->streams, b->streams, sizeof a->streams) == 0);
}

void nt_finish_blocking_copy(nt_storage *target) {
    if (nt_failed() || target->device.type != NT_DEVICE_CUDA) return;
    const nt_stream *stream = nt_stream_for(target->device);
    const bool may_put_off = side_streams == 0 && !stream->handle && !target->exposed;
    if (may_put_off) has_unawaited_copies[target->device.index] = true;
    /* A thread that makes a stream just now either sees that mark, or is seen here. */
    target->copy_is_unawaited = may_put_off && side_streams == 0;
    if (target->copy_is_unawaited) return;
    nt_storage_settle(target, false, "a blocking copy ended");
    nt_gpu->stream_synchronize(stream);
}

void nt_await_blocking_copy(nt_storage *storage) {
    if (!storage->copy_is_unawaited || nt_failed()) return;
    storage->copy_is_unawaited = false;
    nt_storage_settle(storage, false, "a blocking copy ended");
    nt_gpu->stream_synchronize(default_stream(slot_of(storage->device)));
}

static void await_blocking_copies(void) {
    for (int gpu = 0; gpu < NT_MAX_GPUS && !nt_failed(); gpu++) {
        if (!has_unawaited_copies[gpu]) continue;
        nt_stream_synchronize(default_stream(gpu + 1));
        if (!nt_failed()) has_unawaited_copies[gpu] = false;
    }
}

/* The next stream that is asked for takes it over, with the memory cached for it. */
static void keep_as_spare(void *object) {
    nt_stream *stream = object;
    side_streams -= stream->is_side_stream;
    stream->is_side_stream = false;
    nt_lock(&spares.mutex);
    stream->next_spare = spares.first;
    spares.first = stream;
    nt_unlock(&spares.mutex);
}

static nt_stream *take_spare(nt_device device, int priority) {
    nt_lock(&spares.mutex);
    nt_stream **link = &spares.first;
    while (*link && (!nt_same_device((*link)->device, device) || (*link)->priority != priority))
        link = &(*link)->next_spare;
    nt_stream *stream = *link;
    if (stream) *link = stream->next_spare;
    nt_unlock(&spares.mutex);
    return nt_retain(stream);
}

nt_stream *nt_private_stream_new(nt_device device, int priority) {
    device = nt_device_resolve(device);
    if (nt_failed()) return NULL;
    nt_stream *stream = take_spare(device, priority);
    if (stream) return nt_scope_adopt(stream);
    stream = nt_object_new(sizeof *stream, keep_as_spare);
    if (!stream) return NULL;
    stream->device = device;
    stream->priority = priority;
    if (on_gpu(stream)) stream->handle = nt_gpu->stream_create(device.index, priority);
    if (!nt_failed()) return nt_scope_adopt(stream);
    free(stream);
    return NULL;
}

nt_stream *nt_stream_new(nt_device device, int priority) {
    nt_stream *stream = nt_private_stream_new(device, priority);
    if (!stream || !on_gpu(stream)) return stream;
    stream->is_side_stream = true;
    side_streams++;
    await_blocking_copies();
    return nt_failed() ? NULL : stream;
}

nt_device nt_stream_device(const nt_stream *stream) { return stream ? stream->device : NT_CPU; }

void *nt_stream_handle(const nt_stream *stream) {
    if (stream && on_gpu(stream)) nt_gpu->share();
    return stream ? stream->handle : NULL;
}

bool nt_stream_done(nt_stream *stream) {
    nt_finish_recorded("a stream was queried");
    return handle_ok("stream_done", stream) && (!on_gpu(stream) || nt_gpu->stream_done(stream));
}

void nt_stream_synchronize(nt_stream *stream) {
    nt_finish_recorded("the host waited for a stream");
    if (handle_ok("stream_synchronize", stream) && on_gpu(stream))
        nt_gpu->stream_synchronize(stream);
}

struct nt_event {
    nt_object object;
    bool timing, recorded;
    nt_device device;
    void *handle;        /* on a GPU */
    double host_seconds; /* on the CPU */
};

static void destroy_event(void *object) {
    nt_event *event = object;
    if (event->handle) nt_gpu->event_destroy(event->device.index, event->handle);
    free(event);
}

nt_event *nt_event_new(bool timing) {
    nt_event *event = nt_failed() ? NULL : nt_object_new(sizeof *event, destroy_event);
    if (event) event->timing = timing;
    return nt_scope_adopt(event);
}

void nt_event_record(nt_event *event, nt_stream *stream) {
    nt_finish_recorded("an event was recorded");
    if (!handle_ok("event_record", event) || !handle_ok("event_record", stream)) return;
    if ((event->recorded || event->handle) && !nt_same_device(event->device, stream->device)) {
        nt_fail(NT_ERROR_RUNTIME, "event_record: the event belongs to %s and the stream to %s",
                nt_device_text(event->device).str, nt_device_text(stream->device).str);
        return;
    }
    event->device = stream->device;
    if (on_gpu(stream)) {
        nt_gpu->await_compiler();
        if (!event->handle)
            event->handle = nt_gpu->event_create(event->device.index, event->timing);
        if (event->handle) nt_gpu->event_record(event->handle, stream);
    } else {
        event->host_seconds = nt_seconds();
    }
    event->recorded |= !nt_failed();
}

bool nt_event_done(nt_event *event) {
    return handle_ok("event_done", event) &&
           (!event->handle || nt_gpu->event_done(event->device.index, event->handle));
}

void nt_event_synchronize(nt_event *event) {
    if (handle_ok("event_synchronize", event) && event->handle)
        nt_gpu->event_synchronize(event->device.index, event->handle);
}

double nt_event_elapsed_ms(nt_event *start, nt_event *end) {
    if (!handle_ok("elapsed_time", start) || !handle_ok("elapsed_time", end)) return 0;
    if (!start->timing || !end->timing)
        nt_fail(NT_ERROR_VALUE, "elapsed_time: make both events with timing enabled");
    else if (!start->recorded || !end->recorded || !nt_same_device(start->device, end->device))
        nt_fail(NT_ERROR_VALUE, "elapsed_time: record both events first, on one device");
    else if (!start->handle) return 1e3 * (end->host_seconds - start->host_seconds);
    else if (!nt_event_done(start) || !nt_event_done(end))
        nt_fail(NT_ERROR_RUNTIME, "elapsed_time: an event has not been reached; synchronize first");
    else return nt_gpu->event_elapsed_ms(start->device.index, start->handle, end->handle);
    return 0;
}

void nt_stream_wait_event(nt_stream *stream, nt_event *event) {
    if (!handle_ok("wait_event", stream) || !handle_ok("wait_event", event) || !event->handle)
        return;
    if (on_gpu(stream)) nt_gpu->stream_wait_event(stream, event->handle);
    else nt_event_synchronize(event);
}

void nt_stream_wait_stream(nt_stream *stream, nt_stream *other) {
    if (stream == other) return;
    const nt_scope scope = nt_scope_begin();
    nt_event *event = nt_event_new(false);
    nt_event_record(event, other);
    nt_stream_wait_event(stream, event);
    nt_scope_end(scope);
}
