#include "cuda/runtime/workers.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "base/system.h"
#include "novatorch/core.h"

/* A compilation takes a few hundred megabytes, and more threads would wait on the longest one. */
#define USUAL_WORKERS 8
#define MAX_WORKERS 64

typedef struct {
    nt_thread *thread; /* still to be joined */
    bool is_working;
} worker;

static struct {
    nt_mutex lock;
    nt_chore *first, *last;
    worker workers[MAX_WORKERS];
    int limit;
    unsigned generation;
} pool;

static nt_chore *next_chore(worker *self) {
    nt_lock(&pool.lock);
    nt_chore *chore = pool.first;
    if (chore) pool.first = chore->next;
    self->is_working = chore != NULL;
    nt_unlock(&pool.lock);
    return chore;
}

static void work(void *self) {
    for (nt_chore *chore = next_chore(self); chore; chore = next_chore(self)) {
        chore->run(chore);
        chore->is_pending = false;
        nt_error_clear();
    }
}

/* NVRTC must not be running when its own destructors do. */
static void stop(void) {
    if (pool.generation != nt_fork_generation()) return;
    nt_lock(&pool.lock);
    for (; pool.first; pool.first = pool.first->next) pool.first->is_pending = false;
    pool.limit = 0;
    nt_unlock(&pool.lock);
    for (int i = 0; i < MAX_WORKERS; i++)
        if (pool.workers[i].thread) nt_thread_join(pool.workers[i].thread);
}

static int most_workers(void) {
    const int64_t usual =
        nt_env_integer("CUDA_LAUNCH_BLOCKING", 0) ? 0 : nt_min64(nt_usable_cores(), USUAL_WORKERS);
    return (int)nt_min64(nt_env_integer("NOVATORCH_COMPILE_THREADS", usual), MAX_WORKERS);
}

bool nt_workers_are_allowed(void) { return most_workers() > 0; }

static void start(void) {
    pool.generation = nt_fork_generation();
    if (atexit(stop) == 0) pool.limit = most_workers();
}

/* Adds a worker if the limit allows. Returns whether any is at work. */
static bool hire(void) {
    bool any_works = false;
    for (int i = 0; i < pool.limit; i++) {
        worker *hand = &pool.workers[i];
        any_works |= hand->is_working;
        if (hand->is_working) continue;
        if (hand->thread) nt_thread_join(hand->thread);
        hand->thread = nt_thread_start(work, hand);
        hand->is_working = hand->thread != NULL;
        if (hand->is_working) return true;
    }
    return any_works;
}

void nt_workers_take(nt_chore *chore) {
    static nt_once once;
    nt_run_once(&once, start);
    nt_lock(&pool.lock);
    if (hire()) {
        chore->is_pending = true;
        chore->next = NULL;
        *(pool.first ? &pool.last->next : &pool.first) = chore;
        pool.last = chore;
    }
    nt_unlock(&pool.lock);
}
