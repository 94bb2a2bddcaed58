/* A call of an op of attrs/recurrence.h, as both back ends take it. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_RECURRENCE_JOB_H
#define NT_DISPATCH_BOTH_RECURRENCE_JOB_H

#include "dispatch/philox.h" /* NT_BOTH */

enum { NT_RECUR_TANH, NT_RECUR_RELU, NT_RECUR_GRU, NT_RECUR_LSTM }; /* nt_cell_kind */

#define NT_GATES_OF(kind) ((kind) == NT_RECUR_LSTM ? 4 : (kind) == NT_RECUR_GRU ? 3 : 1)
/* A step saves the hidden state before it, its gates, and what else a GRU or an LSTM needs. */
#define NT_SAVED_OF(kind) (NT_GATES_OF(kind) + 1 + ((kind) >= NT_RECUR_GRU))
enum { NT_MOST_GATES = 4, NT_MOST_SAVED = 6 };

/* A pair has the hidden state and then an LSTM's memory. What the call does not have is NULL. */
typedef struct {
    int kind, is_reversed, is_backward;
    int64_t steps, batch, hidden;
    const int64_t *starts; /* the first row of each step, and the end; NULL for equal batches */
    const void *weight, *bias;
    void *from_input, *y, *saved; /* backwards, the first two are their gradients */
    void *dfrom_hidden;
    const void *first[2]; /* the state that the call starts from, or its gradient */
    void *last[2];
} nt_recurrence_job;

/* The rows of the step that the call takes as its `turn`th. */
typedef struct {
    int64_t first, count;
} nt_step_rows;

NT_BOTH nt_step_rows nt_rows_at_turn(const nt_recurrence_job *job, int64_t turn) {
    const int64_t t = job->is_reversed != job->is_backward ? job->steps - 1 - turn : turn;
    const int64_t first = job->starts ? job->starts[t] : t * job->batch;
    const nt_step_rows rows = {first, job->starts ? job->starts[t + 1] - first : job->batch};
    return rows;
}

#endif
