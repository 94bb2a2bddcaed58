/* The CTC loss. A task is one direction of one sequence, or backwards one step of it. */
#include "dispatch/attrs/ctc.h"

#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"
#include "dispatch/both/ctc.h"

/* `barriers` has 0 for a state that a path may skip to, and otherwise minus infinity. */
static void fill_table(const nt_ctc_job *job, const nt_ctc_line *line, int64_t *classes,
                       real *barriers) {
    for (int64_t s = 0; s < line->states; s++) {
        classes[s] = nt_ctc_class(job, line, s);
        barriers[s] = nt_ctc_may_skip(job, line, s) ? 0 : NT_CTC_IMPOSSIBLE;
    }
    for (int64_t step = 0; step < line->steps; step++) {
        real *row = line->table + step * line->states;
        const int64_t edge = step ? nt_min64(2, line->states) : line->states;
        for (int64_t s = 0; s < edge; s++) row[s] = nt_ctc_arrivals(line, step, s, 0);
        const real *before = step ? row - line->states : row,
                   *scores = nt_ctc_scores(job, line, step);
        NT_VECTOR_LOOP
        for (int64_t s = edge; s < line->states; s++)
            row[s] = nt_ctc_add(before[s], before[s - 1], before[s - 2] + barriers[s]);
        for (int64_t s = 0; s < line->states; s++) row[s] += scores[classes[s]];
    }
}

static void fill_tables(const void *context, nt_share share) {
    const nt_ctc_job *job = context;
    for (int64_t task = share.begin; task < share.end; task++) {
        const nt_ctc_line line = nt_ctc_line_of(job, task % job->batch, task >= job->batch);
        fill_table(job, &line, share.scratch, (real *)((int64_t *)share.scratch + line.states));
        if (!line.is_reversed) ((real *)job->losses)[task] = nt_ctc_loss_of(&line);
    }
}

void NT_VARIANT(nt_cpu_ctc)(const nt_call *call) {
    const nt_ctc_job job = nt_ctc_job_of(call);
    int64_t most_states = 1;
    for (const nt_ctc_sequence *s = job.sequences; s < job.sequences + job.batch; s++) {
        most_states = nt_max64(most_states, 2 * s->labels + 1);
        for (int64_t i = s->first_label; i < s->first_label + s->labels; i++)
            if (!nt_ctc_is_class(&job, job.labels[i]))
                nt_fail_index(call->name, job.labels[i], job.classes);
    }
    const size_t scratch_bytes = (size_t)most_states * (sizeof(int64_t) + sizeof(real));
    nt_parallel_for((nt_work){job.directions * job.batch, 16 * job.table_size + 1, scratch_bytes},
                    fill_tables, &job);
}

static void find_gradients(const void *context, nt_share share) {
    const nt_ctc_job *job = context;
    for (int64_t row = share.begin; row < share.end; row++) {
        memset((real *)job->dscores + row * job->classes, 0, (size_t)job->classes * sizeof(real));
        nt_ctc_add_gradient(job, row);
    }
}

void NT_VARIANT(nt_cpu_ctc_backward)(const nt_call *call) {
    const nt_ctc_job job = nt_ctc_job_of(call);
    nt_parallel_for(
        (nt_work){job.steps * job.batch, job.classes + 32 * job.table_size / job.steps, 0},
        find_gradients, &job);
}

NT_CPU_KERNEL(ctc, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(ctc_backward, NT_FLOAT_VARIANT, call->in->dtype)
