/* The CTC loss. All operands are contiguous, and the floats are float32 or float64. */
#ifndef NT_DISPATCH_ATTRS_CTC_H
#define NT_DISPATCH_ATTRS_CTC_H

#include "dispatch/both/ctc_job.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(ctc);
NT_DECLARE_OP(ctc_backward);

/* nt_op_ctc           in: scores, labels, sequences                           out: losses, tables
 * nt_op_ctc_backward  in: scores, labels, sequences, losses, tables, dlosses  out: dscores
 * `scores` is [steps, batch, classes], `labels` an int64 vector, and `sequences` int64 [batch, 3],
 * an nt_ctc_sequence each. `tables` is [directions, batch, steps * states of the largest], and the
 * backward op needs both directions. A label that is no class is reported as a bad index. An
 * infinite loss has a gradient of zero. Results repeat bit for bit. */
typedef struct {
    int64_t blank;
} nt_ctc_attrs;

enum {
    NT_CTC_SCORES,
    NT_CTC_LABELS,
    NT_CTC_SEQUENCES,
    NT_CTC_LOSSES,
    NT_CTC_TABLES,
    NT_CTC_DLOSSES
};

static inline nt_ctc_job nt_ctc_job_of(const nt_call *call) {
    const bool backward = call->in_count > NT_CTC_LOSSES;
    const nt_array *in = call->in, *results = backward ? &in[NT_CTC_LOSSES] : call->out;
    return (nt_ctc_job){.scores = in->data,
                        .dlosses = backward ? in[NT_CTC_DLOSSES].data : NULL,
                        .labels = in[NT_CTC_LABELS].data,
                        .sequences = in[NT_CTC_SEQUENCES].data,
                        .losses = results[0].data,
                        .tables = results[1].data,
                        .dscores = backward ? call->out->data : NULL,
                        .steps = in->shape[0],
                        .batch = in->shape[1],
                        .classes = in->shape[2],
                        .blank = ((const nt_ctc_attrs *)call->attrs)->blank,
                        .directions = results[1].shape[0],
                        .table_size = results[1].shape[2]};
}

#endif
