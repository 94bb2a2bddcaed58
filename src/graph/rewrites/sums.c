/* A sum joins the epilogue of the op that makes its input, or the prologue of one that reads it
 * too. So a bias gets its gradient from a norm's backward kernel, or from its weight's matmul. */
#include "graph/bound.h"

static nt_step *join(nt_graph *graph, nt_step *sum, const nt_operand *use) {
    nt_step *step = use->step, draft = *step;
    nt_bound own, summing, both;
    const bool makes = nt_is_result(use);
    if (step->op == sum->op || !nt_are_within(step, sum, NT_REACH) ||
        !(makes ? nt_bind_epilogue(&own, step) : use == step->in && nt_bind_prologue(&own, step)) ||
        !nt_bind_sum(&summing, sum->in, &use->layout) || !nt_join(&both, &own, &summing))
        return NULL;
    *(makes ? &draft.epilogue : &draft.prologue) = nt_as_stage(&both);
    return nt_replace(graph, NT_STEPS(step, sum), &draft);
}

nt_step *nt_fuse_sum(nt_graph *graph, nt_step *sum) {
    if (nt_divisor_of_sum(sum) != 1) return NULL;
    const nt_operand *use = nt_last_write(sum->in);
    nt_step *fused = NULL;
    for (use = use ? use : sum->in->buffer->first_use; use; use = use->next_use) {
        if (use->is_output && use->step->position > sum->position) break;
        if ((fused = join(graph, sum, use))) break;
    }
    return fused;
}
