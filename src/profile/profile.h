/* The inside of the profiler: profiler.c measures, and report.c writes what it found. */
#ifndef NT_PROFILE_PROFILE_H
#define NT_PROFILE_PROFILE_H

#include "dispatch/apply.h"
#include "novatorch/profiler.h"

void nt_profiler_register(void);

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
