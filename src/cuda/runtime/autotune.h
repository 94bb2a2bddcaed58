/* The autotuner of matmul, convolution and attention.
 *
 * An op starts on its default kernel, which needs no library and no timing. Once the process and a
 * class of shapes have done enough work to repay it, the class is autotuned once: its choice is
 * read from the kernel cache, or the candidates are timed on the call at hand, which waits for the
 * GPU. Their kernels start to compile in the background some time before.
 * Counting work and not time makes a program change its kernel at the same call in every run.
 * Under NT_FLAG_DETERMINISTIC the default always runs. */
#ifndef NT_CUDA_RUNTIME_AUTOTUNE_H
#define NT_CUDA_RUNTIME_AUTOTUNE_H

#include "cuda/runtime/launch.h"

#define NT_MAX_CANDIDATES 8

typedef struct {
    const char *name;   /* a literal */
    bool (*load)(void); /* only for a library: loads it, and tells whether it is there */
} nt_candidate;

/* One call, and the ways to run it. Times are estimates, in clocks of the GPU. */
typedef struct {
    const nt_call *call;
    const void *key; /* calls with equal bytes here are one class */
    size_t key_bytes;
    nt_candidate candidates[NT_MAX_CANDIDATES]; /* the first is the default */
    int count;
    double clocks;
    /* How much work all tunable calls together, and this class, must have done first. */
    double process_clocks, class_clocks;
    /* Does the whole op, and may be repeated. False, with no error and nothing done, if a library
     * turns out not to do it. */
    bool (*run)(const void *context, int candidate);
    const void *context;
} nt_tunable;

/* While it is set, launches do nothing, so running a candidate only starts to compile its kernels.
 */
extern _Thread_local bool nt_cuda_rehearses;

/* Runs the class's choice, and returns what `run` returned. */
bool nt_autotune_run(const nt_tunable *tunable);

#endif
