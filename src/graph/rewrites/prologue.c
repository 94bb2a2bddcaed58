/* A pointwise step becomes the prologue of the op that it feeds. */
#include "graph/bound.h"

nt_step *nt_fuse_prologue(nt_graph *graph, nt_step *step) {
    nt_bound own, before, both;
    if (!nt_bind_prologue(&own, step)) return NULL;
    const nt_operand *inputs = step->prologue.expr ? step->prologue.in : step->in;
    for (int i = 0; i < own.expr->input_count; i++) {
        const nt_operand *made = nt_producer(&inputs[i]);
        if (!nt_bind_pointwise(&before, made, &inputs[i].layout) || !nt_join(&both, &before, &own))
            continue;
        nt_step draft = *step;
        draft.prologue = nt_as_stage(&both);
        nt_step *fused = nt_replace(graph, NT_STEPS(made->step, step), &draft);
        if (fused) return fused;
    }
    return NULL;
}
