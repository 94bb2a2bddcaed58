/* The part of system.h that is the same on every system. */
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>

#include "base/blocking.h"
#include "base/platform.h"

enum { EXIT_SLOTS = 8 };
static _Thread_local void (*exit_functions[EXIT_SLOTS])(void);

void nt_thread_is_ending(void *unused) {
    (void)unused;
    if (nt_thread_was_cut_off()) return;
    const bool has_time = nt_busy_begin();
    for (int i = EXIT_SLOTS - 1; i >= 0 && has_time; i--) {
        void (*function)(void) = exit_functions[i];
        exit_functions[i] = NULL;
        if (function) function();
    }
    nt_busy_end();
}

void nt_at_thread_exit(void (*function)(void)) {
    nt_watch_this_thread();
    for (int i = 0; i < EXIT_SLOTS && exit_functions[i] != function; i++) {
        if (exit_functions[i]) continue;
        exit_functions[i] = function;
        return;
    }
}

bool nt_try_lock(nt_mutex *mutex) {
    const unsigned us = nt_fork_generation() + 1;
    return atomic_exchange_explicit(&mutex->holder, us, memory_order_acquire) != us;
}

/* Most locks are held for nanoseconds, and the rest for a compile, so waiters yield, then sleep. */
void nt_lock(nt_mutex *mutex) {
    for (int tries = 0; !nt_try_lock(mutex);) {
        if (tries < 100) tries++, nt_yield();
        else nt_sleep(2e-4);
    }
}

void nt_unlock(nt_mutex *mutex) { atomic_store_explicit(&mutex->holder, 0, memory_order_release); }

void nt_run_once(nt_once *once, void (*function)(void)) {
    if (atomic_load_explicit(&once->done, memory_order_acquire)) return;
    nt_lock(&once->mutex);
    if (!atomic_load(&once->done)) function();
    atomic_store(&once->done, true);
    nt_unlock(&once->mutex);
}

int64_t nt_env_integer(const char *name, int64_t fallback) {
    const char *text = nt_env(name);
    if (!text) return fallback;
    char *end;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    return *end || errno ? fallback : value;
}
