#include "dist/gpu_watch.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/object.h"
#include "base/system.h"

#define TICK_SECONDS 0.05

typedef struct pending {
    nt_event *reached, *finished;
    char text[NT_COLLECTIVE_TEXT_BYTES];
    struct pending *next;
} pending;

struct nt_gpu_watch {
    nt_place place;
    nt_mutex mutex;
    pending *first, *last; /* under the mutex; only the thread takes any out */
    atomic_bool stopping;
    nt_thread *thread;
};

static pending *oldest(nt_gpu_watch *w) {
    nt_lock(&w->mutex);
    pending *first = w->first;
    nt_unlock(&w->mutex);
    return first;
}

static void drop_oldest(nt_gpu_watch *w) {
    nt_lock(&w->mutex);
    pending *done = w->first;
    w->first = done->next;
    nt_unlock(&w->mutex);
    nt_release(done->reached);
    nt_release(done->finished);
    free(done);
}

/* A rank that is only kept waiting lets the one at fault speak first. */
static void judge(const nt_place *place, const pending *late, double seconds) {
    const double limit = place->timeout_seconds;
    if (seconds > limit && !nt_event_done(late->reached) && !nt_failed())
        nt_end_job(place,
                   "the GPU of rank %d has kept the others waiting in %s for the timeout of %g "
                   "seconds",
                   nt_rank_in_world(place, place->rank), late->text, limit);
    if (seconds > 2 * limit && !nt_failed())
        nt_end_job(place, "NCCL has not finished %s in %g seconds; NCCL_DEBUG=INFO may say why",
                   late->text, 2 * limit);
}

/* It ends if the GPU fails, which the program is told by its own next call. */
static void keep_watch(void *argument) {
    nt_gpu_watch *w = argument;
    for (double progressed = nt_seconds(); !w->stopping && !nt_failed(); nt_sleep(TICK_SECONDS)) {
        const pending *next;
        while ((next = oldest(w)) && nt_event_done(next->finished)) {
            drop_oldest(w);
            progressed = nt_seconds();
        }
        if (next) judge(&w->place, next, nt_seconds() - progressed);
        else progressed = nt_seconds();
    }
}

nt_gpu_watch *nt_gpu_watch_start(const nt_place *place) {
    nt_gpu_watch *w = nt_allocate(1, sizeof *w);
    if (!w) return NULL;
    w->place = *place;
    if ((w->thread = nt_thread_start(keep_watch, w))) return w;
    free(w);
    nt_fail(NT_ERROR_RUNTIME, "init_process_group: cannot start a thread");
    return NULL;
}

void nt_gpu_watch_add(nt_gpu_watch *watch, const char *collective, nt_event *reached,
                      nt_event *finished) {
    pending *fresh = nt_failed() ? NULL : nt_allocate(1, sizeof *fresh);
    if (!fresh) return;
    fresh->reached = nt_retain(reached);
    fresh->finished = nt_retain(finished);
    snprintf(fresh->text, sizeof fresh->text, "%s", collective);
    nt_lock(&watch->mutex);
    *(watch->first ? &watch->last->next : &watch->first) = fresh;
    watch->last = fresh;
    nt_unlock(&watch->mutex);
}

void nt_gpu_watch_stop(nt_gpu_watch *watch) {
    if (!watch) return;
    watch->stopping = true;
    nt_thread_join(watch->thread);
    while (watch->first) drop_oldest(watch);
    free(watch);
}
