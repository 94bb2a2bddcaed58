/* Long work and waits: the host language runs meanwhile, may end them, and exits only
 * after them. */
#include "base/blocking.h"

#include <stdio.h>

#include "base/object.h"
#include "base/system.h"

#define EXIT_WAIT_SECONDS 10.0
#define EXIT_POLL_SECONDS 1e-3

static nt_host_hooks host;
static atomic_bool is_exiting;

static _Thread_local struct {
    int depth;
    void *pause_token;
    bool is_resuming, leads_the_exit;
} thread;

/* A child of fork has none of its parent's threads, so it counts afresh. */
static atomic_int *busy_threads(void) {
    enum { GENERATIONS = 64 };
    static atomic_int counts[GENERATIONS];
    return &counts[nt_fork_generation() % GENERATIONS];
}

static bool must_make_way(void) { return is_exiting && !thread.leads_the_exit; }

bool nt_busy_begin(void) {
    ++*busy_threads();
    return !must_make_way();
}

void nt_busy_end(void) { --*busy_threads(); }

void nt_prepare_to_exit(void) {
    thread.leads_the_exit = true;
    is_exiting = true;
    const double deadline = nt_seconds() + EXIT_WAIT_SECONDS;
    while (*busy_threads() > 0 && nt_seconds() < deadline) nt_sleep(EXIT_POLL_SECONDS);
}

bool nt_thread_was_cut_off(void) {
    if (thread.depth > 0) nt_busy_end();
    return thread.depth > 0 || thread.is_resuming;
}

void nt_set_host_hooks(nt_host_hooks hooks) { host = hooks; }

void nt_warn(const char *message) {
    if (nt_failed()) return;
    if (host.warn) host.warn(message);
    else fprintf(stderr, "novatorch: %s\n", message);
}

void nt_blocking_begin(void) {
    if (thread.depth++ > 0) return;
    nt_busy_begin();
    if (host.pause) thread.pause_token = host.pause();
}

void nt_blocking_end(void) {
    if (--thread.depth > 0) return;
    nt_busy_end();
    thread.is_resuming = true;
    if (host.resume) host.resume(thread.pause_token);
    thread.is_resuming = false;
}

static bool ends_the_wait(bool (*hook)(void)) {
    if (!must_make_way()) return hook && hook();
    nt_fail(NT_ERROR_RUNTIME, "the process is exiting");
    return true;
}

bool nt_interrupted(void) { return ends_the_wait(host.interrupted); }

bool nt_cancelled(void) { return ends_the_wait(host.cancelled); }
