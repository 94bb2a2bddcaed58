/* Where the time goes, kernel by kernel, on the CPU and on GPUs, in eager and compiled code. There
 * is one profiler in a process, and it sees every thread. A GPU kernel is timed by two events,
 * which are read later, so profiling makes nothing wait. After 10,000 such calls only a quarter are
 * timed, and the rest count with the mean time of like calls. */
#ifndef NOVATORCH_PROFILER_H
#define NOVATORCH_PROFILER_H

#include "novatorch/device.h"

typedef struct {
    bool trace;  /* time every call, and keep up to a million for nt_profiler_trace */
    bool shapes; /* give each set of input shapes a row of its own */
} nt_profiler_options;

NT_API void nt_profiler_enable(nt_profiler_options options);
NT_API void nt_profiler_disable(void); /* what was measured stays */
NT_API bool nt_profiler_is_enabled(void);
NT_API void nt_profiler_reset(void);

/* Names a part of this thread's work, for the profiler and, under NOVATORCH_NVTX=1, for Nsight.
 * Ranges nest. A compiled kernel belongs to the range in which its graph runs. Both run after an
 * error. */
NT_API void nt_range_begin(const char *name);
NT_API void nt_range_end(void);

/* Numbers the part of the program that this thread is in, such as its call stack. Kernels and
 * ranges have a row for each such site. It is 0 until it is set, and the old one is returned. */
NT_API int nt_profiler_set_site(int site);

typedef struct {
    const char *name, *shapes;
    bool is_range, on_gpu;
    int site;
    int64_t calls;
    /* What the thread allocated on that device since its previous kernel: mostly the results and
     * the workspace. A range has those of the kernels inside it. Frees are not subtracted. */
    int64_t allocated_bytes;
    /* What follows is summed over these. They lack the calls in which the GPU stood waiting while a
     * kernel was compiled, loaded or chosen. */
    int64_t timed_calls;
    double seconds;       /* on its device; of a range, those of the kernels inside it */
    double host_seconds;  /* that the thread spent in it */
    double bytes;         /* of its operands, each counted once */
    double flops;         /* of matmuls, attention and convolutions; 0 for other kernels */
    double limit_seconds; /* at the GPU's peak bandwidth or arithmetic, whichever binds */
} nt_profile_row;

/* The rows, the longest first; they belong to the current scope. With `wait` it waits for kernels
 * that are still running, and otherwise leaves them out. */
NT_API const nt_profile_row *nt_profiler_rows(bool wait, int *count);
/* These two wait, and their texts belong to the current scope. The first is a table of the kernels.
 * The second is JSON in Chrome's trace format, which Perfetto opens. */
NT_API const char *nt_profiler_report(void);
NT_API const char *nt_profiler_trace(void);

/* `count` is told of each matmul, convolution and attention that this thread calls, also on the
 * meta device and while ops are recorded. It works without the profiler. */
typedef struct {
    void (*count)(void *context, const char *op, double flops);
    void *context;
} nt_flop_counter;

NT_API nt_flop_counter nt_set_flop_counter(nt_flop_counter counter); /* returns the old one */

#endif
