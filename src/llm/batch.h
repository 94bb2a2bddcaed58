/* One step as the device sees it. The host writes all of it into one buffer, which one copy sends.
 * Steps with the same counts have the same addresses, so that a CUDA graph serves them all. */
#ifndef NT_LLM_BATCH_H
#define NT_LLM_BATCH_H

#include "dispatch/apply.h"
#include "llm/scheduler.h"

/* Views of the device's buffer, for the ops of dispatch/attrs/decode.h. */
typedef struct {
    nt_tensor *tokens, *rules, *pages;
    nt_tensor *wanted; /* int32: the token whose logits each rule is for */
    int64_t singles;   /* so many tokens at the start are each the only one of their text */
    bool is_decoding;  /* all are, and each has a rule */
    bool is_invariant; /* no result may depend on the other rows */
    nt_sample_attrs sampling;
} nt_batch;

/* Whose outcome a row of logits is. */
typedef struct {
    nt_request *request;
    bool is_given;
} nt_batch_row;

/* The most rows that a step of `count` decoding requests is padded to. */
int64_t nt_padded_rows(int64_t count);
/* The size of a buffer for any step within these limits. */
int64_t nt_batch_words(nt_step_limits limits, int64_t max_length);

/* Writes what the scheduler has planned into `staging` on the host, and copies that to `buffer`
 * without waiting. It fills `rows`, and returns their number without the padding. */
int nt_batch_write(nt_batch *batch, const nt_scheduler *scheduler, nt_tensor *staging,
                   nt_tensor *buffer, bool pads, nt_batch_row *rows);

/* For an op of a step, all of whose outputs are given. `name` may be NULL. */
static inline void nt_apply_into(const nt_op *op, const char *name, const void *attrs,
                                 nt_tensors in, nt_tensors out) {
    nt_apply((nt_invocation){.op = op,
                             .name = name,
                             .attrs = attrs,
                             .in = in,
                             .out = (nt_tensor **)out.items,
                             .out_count = out.count});
}

#endif
