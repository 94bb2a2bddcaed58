/* Threads, time, memory and libraries on Linux and other POSIX systems. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for CPU affinity */
#include "base/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/platform.h"

static atomic_uint fork_generation;
static pthread_key_t exit_key;

static void count_fork(void) { fork_generation++; }

static void watch_process(void) {
    pthread_atfork(NULL, NULL, count_fork);
    pthread_key_create(&exit_key, nt_thread_is_ending);
}

static void ensure_watching(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
}

unsigned nt_fork_generation(void) {
    ensure_watching();
    return atomic_load_explicit(&fork_generation, memory_order_relaxed);
}

void nt_watch_this_thread(void) {
    ensure_watching();
    pthread_setspecific(exit_key, &exit_key);
}

void nt_yield(void) { sched_yield(); }

struct nt_thread {
    pthread_t handle;
    void (*function)(void *argument);
    void *argument;
};

static void *thread_main(void *argument) {
    const nt_thread *thread = argument;
    thread->function(thread->argument);
    return NULL;
}

nt_thread *nt_thread_start(void (*function)(void *argument), void *argument) {
    nt_thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    thread->function = function;
    thread->argument = argument;
    if (pthread_create(&thread->handle, NULL, thread_main, thread) == 0) return thread;
    free(thread);
    return NULL;
}

void nt_thread_join(nt_thread *thread) {
    if (thread) pthread_join(thread->handle, NULL);
    free(thread);
}

int nt_process_id(void) { return getpid(); }

double nt_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void nt_sleep(double seconds) {
    const time_t whole = (time_t)seconds;
    struct timespec left = {whole, (long)(1e9 * (seconds - (double)whole))};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

uint64_t nt_entropy(void) {
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) == 0) return bits;
    return (uint64_t)(nt_seconds() * 1e9) * 0x9E3779B97F4A7C15U + (uint64_t)getpid();
}

/* The numbers that follow `label` in a small system file; 0 for those that are missing. */
static void read_numbers(const char *path, const char *label, long long *numbers, int count) {
    char text[1024] = "";
    FILE *file = fopen(path, "r");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    char *at = strstr(text, label);
    if (at) at += strlen(label);
    for (int i = 0; i < count; i++) numbers[i] = at ? strtoll(at, &at, 10) : 0;
}

int nt_usable_cores(void) {
    long long cores = sysconf(_SC_NPROCESSORS_ONLN), quota[2];
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
    read_numbers("/sys/fs/cgroup/cpu.max", "", quota, 2);
    if (quota[1] <= 0) {
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", &quota[0], 1);
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", &quota[1], 1);
    }
    if (quota[0] > 0 && quota[1] > 0 && quota[0] / quota[1] < cores)
        cores = (quota[0] + quota[1] - 1) / quota[1];
    return cores < 1 ? 1 : (int)cores;
}

void nt_host_memory(size_t *available_bytes, size_t *total_bytes) {
    long long available_kib, limit, used;
    *total_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    read_numbers("/proc/meminfo", "MemAvailable:", &available_kib, 1);
    *available_bytes = available_kib > 0 ? (size_t)available_kib * 1024 : *total_bytes / 2;
    read_numbers("/sys/fs/cgroup/memory.max", "", &limit, 1);
    read_numbers("/sys/fs/cgroup/memory.stat", "anon ", &used, 1);
    if (limit <= 0 || (size_t)limit >= *total_bytes) return;
    *total_bytes = (size_t)limit;
    const size_t left = used < limit ? (size_t)(limit - used) : 0;
    if (left < *available_bytes) *available_bytes = left;
}

void *nt_aligned_new(size_t bytes) {
    const size_t huge_page = (size_t)2 << 20;
    void *memory;
    if (posix_memalign(&memory, bytes >= huge_page ? huge_page : 64, bytes) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void nt_aligned_free(void *memory) { free(memory); }

const char *nt_env(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static _Thread_local char library_problem[512];

void *nt_library_open(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) snprintf(library_problem, sizeof library_problem, "%s", dlerror());
    return library;
}

void nt_library_folder_add(const char *folder) { (void)folder; }

const char *nt_library_problem(void) { return library_problem; }

nt_symbol nt_library_symbol(void *library, const char *name) {
    const void *address = dlsym(library, name);
    nt_symbol symbol;
    memcpy(&symbol, &address, sizeof symbol);
    return symbol;
}
