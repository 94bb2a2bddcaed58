/* Threads, time, processors, memory, the environment and shared libraries. */
#ifndef NT_BASE_SYSTEM_H
#define NT_BASE_SYSTEM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ready when zeroed. Not recursive. A child of fork finds every mutex unlocked. */
typedef struct {
    atomic_uint holder; /* 0, or the fork generation of the process that locked it, plus one */
} nt_mutex;

void nt_lock(nt_mutex *mutex);
bool nt_try_lock(nt_mutex *mutex);
void nt_unlock(nt_mutex *mutex);

/* Ready when zeroed. */
typedef struct {
    atomic_bool done;
    nt_mutex mutex;
} nt_once;

void nt_run_once(nt_once *once, void (*function)(void));

typedef struct nt_thread nt_thread;
/* NULL if it cannot. */
nt_thread *nt_thread_start(void (*function)(void *argument), void *argument);
void nt_thread_join(nt_thread *thread);
/* Calls `function` when this thread ends, unless that ends the process. Holds 8,
 * without repeats. */
void nt_at_thread_exit(void (*function)(void));

/* How many forks lie between the first use of the library and this process. */
unsigned nt_fork_generation(void);
int nt_process_id(void);
double nt_seconds(void); /* monotonic */
void nt_sleep(double seconds);
uint64_t nt_entropy(void);

/* The cores that this process may use, by its affinity and its cgroup's quota. */
int nt_usable_cores(void);
void nt_host_memory(size_t *available_bytes, size_t *total_bytes);
/* Aligned to 64 bytes at least. NULL, with no error set, if there is none. */
void *nt_aligned_new(size_t bytes);
void nt_aligned_free(void *memory);

/* NULL if the variable is unset or empty. */
const char *nt_env(const char *name);
/* `fallback` unless the variable is a whole number. */
int64_t nt_env_integer(const char *name, int64_t fallback);

/* For the names and places of libraries, which differ by system. */
#ifdef _WIN32
#define NT_ON_WINDOWS true
#else
#define NT_ON_WINDOWS false
#endif

typedef void (*nt_symbol)(void);
/* Opens a shared library by path, or by name through the loader. NULL, with no error set, if it
 * cannot; nt_library_problem then says why. Libraries stay open for good. */
void *nt_library_open(const char *path);
/* Lets libraries find those that they need in this folder. Only Windows needs that: elsewhere a
 * library names such folders itself. */
void nt_library_folder_add(const char *folder);
const char *nt_library_problem(void);
nt_symbol nt_library_symbol(void *library, const char *name);

#endif
