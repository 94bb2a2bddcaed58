/* The inside of the profiler: profiler.c measures, and profile_text.c writes what it found. */
#ifndef NT_PROFILE_PROFILE_H
#define NT_PROFILE_PROFILE_H

#include "dispatch/kernel.h"
#include "novatorch/profiler.h"

/* Whether kernels must go through nt_run_observed, for the profiler or for NVTX. */
extern atomic_bool nt_kernels_are_observed;

void nt_profiler_register(void);
void nt_run_observed(nt_op_id op, const nt_kernel *kernel, const nt_call *call);

/* How many calls were given the mean time of others. */
int64_t nt_profiler_estimated_calls(void);

/* One call, on a thread of the host or on a stream. */
typedef struct {
    const nt_profile_row *row;
    double start, seconds; /* `start` is on the clock of nt_seconds */
    int gpu;               /* -1 for the host */
    uintptr_t lane;        /* tells threads or streams apart */
} nt_trace_span;

/* Waits for the GPUs, and shows `visit` each span, under the profiler's lock. */
void nt_profiler_visit_spans(void (*visit)(const nt_trace_span *span, void *context),
                             void *context);

#endif
