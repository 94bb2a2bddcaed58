// ctc: the loss of each sequence, and its gradient, in DTYPE.
// Tiling:  a block fills the table of one direction of one sequence, a step at a time, with its
//          threads across the states. A thread of ctc_backward has one step of one sequence.
// Assumes: dscores starts as zeros.
// Why:     the time is the latency of the steps, so both directions run at once, and a thread
//          loads its next score before the barrier.
#include "cuda/device/fault.h"
#include "dispatch/both/ctc_job.h"

enum { NT_CTC_MOST_THREADS = 1024, NT_CTC_BACKWARD_THREADS = 64 };

typedef struct {
    nt_ctc_job job;
    nt_fault_sink sink;
} nt_ctc_arguments;

#ifdef __CUDACC_RTC__
using real = element<DTYPE>;
#define real_exp exp
#define real_log log
#include "dispatch/both/ctc.h"

extern "C" __global__ void __launch_bounds__(NT_CTC_MOST_THREADS)
    ctc(const __grid_constant__ nt_ctc_arguments args) {
    const nt_ctc_job *job = &args.job;
    const nt_ctc_line line = nt_ctc_line_of(job, blockIdx.x, blockIdx.y);
    for (int64_t i = threadIdx.x; i < line.states / 2; i += blockDim.x)
        if (!nt_ctc_is_class(job, line.labels[i]))
            report_bad_index(args.sink, line.labels[i], job->classes);

    const bool has_state = threadIdx.x < line.states && line.steps > 0;
    const int64_t own_class = has_state ? nt_ctc_class(job, &line, threadIdx.x) : 0;
    const bool may_skip = has_state && nt_ctc_may_skip(job, &line, threadIdx.x);
    real next_score = has_state ? nt_ctc_scores(job, &line, 0)[own_class] : 0;
    for (int64_t step = 0; step < line.steps; step++) {
        real *row = line.table + step * line.states;
        const real score = next_score;
        if (step + 1 < line.steps) next_score = nt_ctc_scores(job, &line, step + 1)[own_class];
        if (has_state)
            row[threadIdx.x] = score + nt_ctc_arrivals(&line, step, threadIdx.x, may_skip);
        for (int64_t s = threadIdx.x + blockDim.x; s < line.states; s += blockDim.x)
            row[s] = nt_ctc_scores(job, &line, step)[nt_ctc_class(job, &line, s)] +
                     nt_ctc_arrivals(&line, step, s, nt_ctc_may_skip(job, &line, s));
        __syncthreads();
    }
    if (threadIdx.x == 0 && !line.is_reversed)
        ((real *)job->losses)[blockIdx.x] = nt_ctc_loss_of(&line);
}

extern "C" __global__ void __launch_bounds__(NT_CTC_BACKWARD_THREADS)
    ctc_backward(const __grid_constant__ nt_ctc_arguments args) {
    const int64_t row = (int64_t)blockIdx.x * NT_CTC_BACKWARD_THREADS + threadIdx.x;
    if (row < args.job.steps * args.job.batch) nt_ctc_add_gradient(&args.job, row);
}
#endif
