/* The sequential part of one direction of a recurrent layer. All operands are contiguous, and the
 * floats are float32 or float64. Results repeat bit for bit. */
#ifndef NT_DISPATCH_ATTRS_RECURRENCE_H
#define NT_DISPATCH_ATTRS_RECURRENCE_H

#include "dispatch/both/recurrence_job.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(recurrence);
NT_DECLARE_OP(recurrence_backward);

/* nt_op_recurrence
 * in:  from_input [rows, gates * hidden], weight [gates * hidden, hidden], bias? [gates * hidden],
 *      starts? (int64 [steps + 1]), h [batch, hidden], and an LSTM's c like it.
 * out: y [rows, hidden], the last h and c?, saved? [rows, NT_SAVED_OF(kind) * hidden].
 * Rows hold step after step, and a step has the first sequences. The others keep their state.
 *
 * nt_op_recurrence_backward
 * in:  dy, weight, saved, starts?, the gradients of the last h and c?.
 * out: the gradients of from_input, of the first h and c?, and for a GRU, whose two terms differ,
 * of h @ weight^T + bias. */
typedef struct {
    int kind;
    bool is_reversed;
    int64_t steps;
} nt_recurrence_attrs;

enum {
    NT_RECURRENCE_ROWS,
    NT_RECURRENCE_WEIGHT,
    NT_RECURRENCE_BIAS,
    NT_RECURRENCE_STARTS,
    NT_RECURRENCE_STATE
};
enum { NT_RECURRENCE_SAVED = NT_RECURRENCE_BIAS }; /* backwards */
enum {
    NT_RECURRENCE_LAST = 1,
    NT_RECURRENCE_EXTRA = 3,
    NT_RECURRENCE_OUTPUTS
}; /* after the rows */

/* The most that the gates of one sequence may take on a GPU. */
#define NT_RECURRENCE_GPU_GATE_BYTES 32768

static inline nt_recurrence_job nt_recurrence_job_of(const nt_call *call, bool is_backward) {
    const nt_recurrence_attrs *attrs = call->attrs;
    const nt_array *in = call->in, *out = call->out, *h = &in[NT_RECURRENCE_STATE];
    void *extra = out[NT_RECURRENCE_EXTRA].data;
    return (nt_recurrence_job){
        .kind = attrs->kind,
        .is_reversed = attrs->is_reversed,
        .is_backward = is_backward,
        .steps = attrs->steps,
        .batch = h->shape[0],
        .hidden = h->shape[1],
        .starts = in[NT_RECURRENCE_STARTS].data,
        .weight = in[NT_RECURRENCE_WEIGHT].data,
        .bias = is_backward ? NULL : in[NT_RECURRENCE_BIAS].data,
        .from_input = (is_backward ? out : in)->data,
        .y = (is_backward ? in : out)->data,
        .saved = is_backward ? in[NT_RECURRENCE_SAVED].data : extra,
        .dfrom_hidden = is_backward ? extra : NULL,
        .first = {h[0].data, h[1].data},
        .last = {out[NT_RECURRENCE_LAST].data, out[NT_RECURRENCE_LAST + 1].data}};
}

#endif
