/* The threads that compile kernels while the program goes on. They exist only while they work. */
#ifndef NT_CUDA_RUNTIME_WORKERS_H
#define NT_CUDA_RUNTIME_WORKERS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct nt_chore {
    void (*run)(struct nt_chore *chore);
    atomic_bool is_pending; /* from when the workers take it until it has run or is dropped */
    struct nt_chore *next;
} nt_chore;

/* Chores start in order. One that has not started when the process exits is dropped. If there are
 * no workers to be had, the chore is left as it is, and no error is set. */
void nt_workers_take(nt_chore *chore);

/* False if NOVATORCH_COMPILE_THREADS or CUDA_LAUNCH_BLOCKING asks for none. */
bool nt_workers_are_allowed(void);

#endif
