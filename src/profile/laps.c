#include "profile/laps.h"

#include <math.h>
#include <stdlib.h>

#include "base/system.h"

/* So many times on each GPU, two events are put back to back to learn what one takes. */
#define CALIBRATIONS 8

struct nt_mark {
    void *event;
    int users;
    nt_mark *next_spare;
};

typedef struct {
    nt_mark *spares;
    nt_mark *last_stop; /* NULL once something else may have followed it */
    const nt_stream *last_stream;
    int calibrations;
    double event_seconds; /* the least time from one event to the next; 0 if not yet known */
    nt_stream idle;       /* has no work, so an event on it tells the GPU's time */
    nt_mark *anchor;      /* a recent one, since the driver gives a difference only as a float */
    double anchor_seconds;
} gpu_state;

static nt_mutex lock;
static gpu_state gpus[NT_MAX_GPUS];
static atomic_bool was_interrupted, stay_apart;

/* ---- Under the lock ---- */

static nt_mark *new_mark(int index) {
    nt_mark *mark = gpus[index].spares;
    if (mark) {
        gpus[index].spares = mark->next_spare;
    } else if ((mark = nt_allocate(1, sizeof *mark)) &&
               !(mark->event = nt_gpu->event_create(index, true))) {
        free(mark);
        return NULL;
    }
    if (mark) mark->users = 1;
    return mark;
}

/* Makes `*holder` a user of `mark`, which may be NULL, and no longer of the one that it had. */
static void hold(gpu_state *gpu, nt_mark **holder, nt_mark *mark) {
    nt_mark *old = *holder;
    *holder = mark;
    if (mark) mark->users++;
    if (!old || --old->users > 0) return;
    old->next_spare = gpu->spares;
    gpu->spares = old;
}

static double seconds_between(int index, const nt_mark *first, const nt_mark *second) {
    return 1e-3 * nt_gpu->event_elapsed_ms(index, first->event, second->event);
}

/* It spins for the few microseconds that the event takes, since a wait must not hold the lock. */
static void set_anchor(gpu_state *gpu, nt_device device) {
    gpu->idle.device = device;
    if (!gpu->idle.handle) gpu->idle.handle = nt_gpu->stream_create(device.index, 0);
    if (nt_failed() || !(gpu->anchor = new_mark(device.index))) return;
    nt_gpu->event_record(gpu->anchor->event, &gpu->idle);
    while (!nt_failed() && !nt_gpu->event_done(device.index, gpu->anchor->event)) continue;
    gpu->anchor_seconds = nt_seconds();
    if (nt_failed()) hold(gpu, &gpu->anchor, NULL);
}

/* Whether work that is added to the stream now will start just as the last lap stops. */
static bool follows_last(gpu_state *gpu, const nt_stream *stream) {
    if (atomic_exchange(&was_interrupted, false))
        for (gpu_state *each = gpus; each < gpus + NT_MAX_GPUS; each++)
            hold(each, &each->last_stop, NULL);
    return !stay_apart && gpu->last_stop && gpu->last_stream == stream &&
           !nt_gpu->event_done(stream->device.index, gpu->last_stop->event);
}

/* ---- Laps ---- */

static int index_of(const nt_lap *lap) { return lap->stream->device.index; }

nt_lap nt_lap_start(const nt_stream *stream) {
    nt_lap lap = {.stream = stream};
    gpu_state *gpu = &gpus[index_of(&lap)];
    nt_lock(&lock);
    if (!gpu->anchor) set_anchor(gpu, stream->device);
    if (follows_last(gpu, stream)) {
        const bool calibrates = gpu->calibrations < CALIBRATIONS;
        gpu->calibrations += calibrates;
        hold(gpu, calibrates ? &lap.before_start : &lap.start, gpu->last_stop);
    }
    hold(gpu, &gpu->last_stop, NULL);
    const bool has_started = lap.start != NULL;
    if (!has_started) lap.start = new_mark(index_of(&lap));
    lap.stop = new_mark(index_of(&lap));
    nt_unlock(&lock);
    if (!has_started && !nt_failed()) nt_gpu->event_record(lap.start->event, stream);
    return lap;
}

void nt_lap_stop(nt_lap *lap) {
    if (!nt_failed()) nt_gpu->event_record(lap->stop->event, lap->stream);
    gpu_state *gpu = &gpus[index_of(lap)];
    nt_lock(&lock);
    hold(gpu, &gpu->last_stop, nt_failed() ? NULL : lap->stop);
    gpu->last_stream = lap->stream;
    nt_unlock(&lock);
}

void nt_lap_free(nt_lap *lap) {
    gpu_state *gpu = &gpus[index_of(lap)];
    nt_lock(&lock);
    hold(gpu, &lap->before_start, NULL);
    hold(gpu, &lap->start, NULL);
    hold(gpu, &lap->stop, NULL);
    nt_unlock(&lock);
}

bool nt_lap_has_begun(const nt_lap *lap) {
    return nt_gpu->event_done(index_of(lap), lap->start->event);
}

bool nt_lap_is_over(const nt_lap *lap) {
    return nt_gpu->event_done(index_of(lap), lap->stop->event);
}

double nt_lap_seconds(const nt_lap *lap) {
    const int index = index_of(lap);
    const double seconds = seconds_between(index, lap->start, lap->stop);
    const double gap =
        lap->before_start ? seconds_between(index, lap->before_start, lap->start) : 0;
    nt_lock(&lock);
    double *least = &gpus[index].event_seconds;
    if (gap > 0 && (*least == 0 || gap < *least)) *least = gap;
    const double without_event = seconds - *least;
    nt_unlock(&lock);
    return fmax(without_event, seconds / 2); /* no kernel takes no time */
}

double nt_lap_start_seconds(const nt_lap *lap) {
    gpu_state *gpu = &gpus[index_of(lap)];
    nt_lock(&lock);
    if (!gpu->anchor) set_anchor(gpu, lap->stream->device);
    if (gpu->anchor) gpu->anchor_seconds += seconds_between(index_of(lap), gpu->anchor, lap->start);
    hold(gpu, &gpu->anchor, nt_failed() ? NULL : lap->start);
    const double seconds = gpu->anchor_seconds;
    nt_unlock(&lock);
    return seconds;
}

void nt_laps_interrupt(void) { was_interrupted = true; }
void nt_laps_keep_apart(void) { stay_apart = true; }

void nt_laps_forget_clocks(void) {
    nt_lock(&lock);
    for (gpu_state *gpu = gpus; gpu < gpus + NT_MAX_GPUS; gpu++) hold(gpu, &gpu->anchor, NULL);
    nt_unlock(&lock);
}
