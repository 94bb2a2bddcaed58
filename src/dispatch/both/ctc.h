/* The recursions of Graves et al., "Connectionist Temporal Classification". This file is C and
 * CUDA. The file that includes it defines the type `real`, with real_exp and real_log. */
#ifndef NT_DISPATCH_BOTH_CTC_H
#define NT_DISPATCH_BOTH_CTC_H

#include "dispatch/both/ctc_job.h"

/* One sequence, in one direction. Its states are its labels, with a blank before, between and
 * after them. The backward recursion is the forward one with steps and states reversed. */
typedef struct {
    const real *scores; /* of its first step */
    const int64_t *labels;
    real *table; /* [steps, states] */
    int64_t steps, states;
    int is_reversed;
} nt_ctc_line;

NT_BOTH nt_ctc_line nt_ctc_line_of(const nt_ctc_job *job, int64_t item, int is_reversed) {
    const nt_ctc_sequence *sequence = &job->sequences[item];
    const nt_ctc_line line = {(const real *)job->scores + item * job->classes,
                              job->labels + sequence->first_label,
                              (real *)job->tables +
                                  (is_reversed * job->batch + item) * job->table_size,
                              sequence->steps,
                              2 * sequence->labels + 1,
                              is_reversed};
    return line;
}

NT_BOTH int nt_ctc_is_class(const nt_ctc_job *job, int64_t label) {
    return label >= 0 && label < job->classes;
}

/* A label that is no class has been reported, and counts as the blank. */
NT_BOTH int64_t nt_ctc_class(const nt_ctc_job *job, const nt_ctc_line *line, int64_t state) {
    if (state % 2 == 0) return job->blank;
    const int64_t label = line->labels[(line->is_reversed ? line->states - 1 - state : state) / 2];
    return nt_ctc_is_class(job, label) ? label : job->blank;
}

/* Whether a path may come to the state from two before it. */
NT_BOTH int nt_ctc_may_skip(const nt_ctc_job *job, const nt_ctc_line *line, int64_t state) {
    return state >= 2 && nt_ctc_class(job, line, state) != nt_ctc_class(job, line, state - 2);
}

NT_BOTH const real *nt_ctc_scores(const nt_ctc_job *job, const nt_ctc_line *line, int64_t step) {
    return line->scores +
           (line->is_reversed ? line->steps - 1 - step : step) * job->batch * job->classes;
}

#define NT_CTC_IMPOSSIBLE ((real)-INFINITY)

NT_BOTH real nt_ctc_add(real a, real b, real c) {
    const real most = a > b ? (a > c ? a : c) : b > c ? b : c;
    const real top = most == NT_CTC_IMPOSSIBLE ? 0 : most;
    return top + real_log(real_exp(a - top) + real_exp(b - top) + real_exp(c - top));
}

/* The log-probability of all paths up to the state, without the score of this step. */
NT_BOTH real nt_ctc_arrivals(const nt_ctc_line *line, int64_t step, int64_t state, int may_skip) {
    if (step == 0) return state < 2 ? 0 : NT_CTC_IMPOSSIBLE;
    const real *before = line->table + (step - 1) * line->states + state;
    return nt_ctc_add(before[0], state > 0 ? before[-1] : NT_CTC_IMPOSSIBLE,
                      may_skip ? before[-2] : NT_CTC_IMPOSSIBLE);
}

/* Of a line whose table is filled. A path ends in the last label or the blank after it. */
NT_BOTH real nt_ctc_loss_of(const nt_ctc_line *line) {
    if (line->steps == 0) return line->states == 1 ? 0 : -NT_CTC_IMPOSSIBLE;
    return -nt_ctc_arrivals(line, line->steps, line->states - 1, 0);
}

/* Adds the gradient of one step of one sequence to its row of `dscores`. */
NT_BOTH void nt_ctc_add_gradient(const nt_ctc_job *job, int64_t row) {
    const int64_t step = row / job->batch, item = row % job->batch;
    const nt_ctc_line ahead = nt_ctc_line_of(job, item, 0), back = nt_ctc_line_of(job, item, 1);
    const real loss = ((const real *)job->losses)[item],
               factor = -((const real *)job->dlosses)[item];
    if (step >= ahead.steps || loss == -NT_CTC_IMPOSSIBLE) return;
    const real *scores = nt_ctc_scores(job, &ahead, step),
               *alphas = ahead.table + step * ahead.states,
               *betas = back.table + (ahead.steps - step) * ahead.states - 1;
    real *gradients = (real *)job->dscores + row * job->classes, of_blank = 0;
    for (int64_t state = 0; state < ahead.states; state++) {
        const int64_t at = nt_ctc_class(job, &ahead, state);
        if (alphas[state] == NT_CTC_IMPOSSIBLE) continue;
        const real share = factor * real_exp(alphas[state] + betas[-state] + loss - scores[at]);
        if (state % 2) gradients[at] += share;
        else of_blank += share;
    }
    gradients[job->blank] += of_blank;
}

#endif
