/* Streams and events. Work is done as late as CUDA's ordering allows. */
#include <time.h>

#include "standin.h"

/* A longer queue makes the host wait, as on a GPU. */
#define QUEUE_LENGTH 1024

typedef struct queue {
    int device;
    work *first, *last;
    long issued, finished;
    struct queue *next;
} queue;

/* A place in a stream, which is reached once `count` items are finished. */
typedef struct {
    queue *stream; /* NULL: always reached */
    long count;
} mark;

typedef struct {
    int device;
    bool is_timed;
    int references; /* the host's, and one for each recording that is queued */
    mark recorded;
    double milliseconds;
} event;

typedef struct {
    work work;
    mark awaited;
    event *stamped;
} signal_work;

static queue default_streams[DEVICE_COUNT], *other_streams;

static queue *queue_of(void *stream) {
    if (stream) return stream;
    default_streams[current_device()].device = current_device();
    return &default_streams[current_device()];
}

static mark end_of(queue *stream) { return (mark){stream, stream->issued}; }

static bool is_reached(mark place) {
    return !place.stream || place.stream->finished >= place.count;
}

static int reach(mark place) {
    while (!is_reached(place)) {
        work *item = place.stream->first;
        item->perform(item);
        place.stream->first = item->next;
        place.stream->finished++;
        free(item);
    }
    return place.stream ? poison_of(place.stream->device) : NT_CU_SUCCESS;
}

/* Unfinished work is reported so once, and then done, so that polling ends. */
static int query(mark place) {
    const bool was_reached = is_reached(place);
    const int result = reach(place);
    return was_reached ? result : NT_CU_NOT_READY;
}

int enqueue(void *stream, work *item) {
    queue *line = queue_of(stream);
    if (line->device != current_device()) {
        free(item);
        return refuse(NT_CU_INVALID_HANDLE, "the stream belongs to another device");
    }
    item->device = line->device;
    item->next = NULL;
    *(line->first ? &line->last->next : &line->first) = item;
    line->last = item;
    line->issued++;
    return reach(
        (mark){line, line->issued - (setting("CUDA_LAUNCH_BLOCKING", 0) ? 0 : QUEUE_LENGTH)});
}

int finish_stream(void *stream) { return reach(end_of(queue_of(stream))); }

void finish_device(int device) {
    reach(end_of(&default_streams[device]));
    for (queue *stream = other_streams; stream; stream = stream->next)
        if (stream->device == device) reach(end_of(stream));
}

int cuCtxSynchronize(void) {
    ENTER();
    finish_device(current_device());
    return poison_of(current_device());
}

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
    ENTER();
    (void)priority;
    if (flags != NT_CU_STREAM_NON_BLOCKING)
        return refuse(NT_CU_INVALID_VALUE, "only non-blocking streams are served");
    queue *made = malloc(sizeof *made);
    *made = (queue){.device = current_device(), .next = other_streams};
    *stream = other_streams = made;
    return NT_CU_SUCCESS;
}

int cuStreamQuery(void *stream) {
    ENTER();
    return query(end_of(queue_of(stream)));
}

int cuStreamSynchronize(void *stream) {
    ENTER();
    return finish_stream(stream);
}

static void drop(event *handle) {
    if (--handle->references == 0) free(handle);
}

static void perform_signal(work *item) {
    const signal_work *signal = (signal_work *)item;
    reach(signal->awaited);
    if (!signal->stamped) return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    signal->stamped->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    drop(signal->stamped);
}

static int enqueue_signal(void *stream, mark awaited, event *stamped) {
    signal_work *signal = malloc(sizeof *signal);
    *signal = (signal_work){{.perform = perform_signal}, awaited, stamped};
    return enqueue(stream, &signal->work);
}

int cuStreamWaitEvent(void *stream, void *handle, unsigned flags) {
    ENTER();
    return flags ? NT_CU_INVALID_VALUE : enqueue_signal(stream, ((event *)handle)->recorded, NULL);
}

int cuEventCreate(void **handle, unsigned flags) {
    ENTER();
    event *made = malloc(sizeof *made);
    *made = (event){current_device(), !(flags & NT_CU_EVENT_UNTIMED), .references = 1};
    *handle = made;
    return NT_CU_SUCCESS;
}

int cuEventDestroy_v2(void *handle) {
    ENTER();
    drop(handle);
    return NT_CU_SUCCESS;
}

int cuEventRecord(void *handle, void *stream) {
    ENTER();
    event *recorded = handle;
    if (recorded->device != queue_of(stream)->device)
        return refuse(NT_CU_INVALID_HANDLE, "the event and the stream are of different devices");
    recorded->references++;
    recorded->recorded = (mark){queue_of(stream), queue_of(stream)->issued + 1};
    return enqueue_signal(stream, (mark){0}, recorded);
}

int cuEventQuery(void *handle) {
    ENTER();
    return query(((event *)handle)->recorded);
}

int cuEventSynchronize(void *handle) {
    ENTER();
    return reach(((event *)handle)->recorded);
}

int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
    ENTER();
    const event *first = start, *second = end;
    if (!first->is_timed || !second->is_timed || !first->recorded.stream ||
        !second->recorded.stream)
        return NT_CU_INVALID_HANDLE;
    if (!is_reached(first->recorded) || !is_reached(second->recorded)) return NT_CU_NOT_READY;
    *milliseconds = (float)(second->milliseconds - first->milliseconds);
    return NT_CU_SUCCESS;
}
