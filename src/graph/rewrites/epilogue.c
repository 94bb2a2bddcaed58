/* A pointwise step becomes the epilogue of the op that feeds it. */
#include "graph/bound.h"

nt_step *nt_fuse_epilogue(nt_graph *graph, nt_step *step) {
    nt_bound own, after, both;
    if (!nt_bind_epilogue(&own, step)) return NULL;
    const nt_operand *results = step->epilogue.expr ? step->epilogue.out : step->out;
    for (int j = 0; j < own.expr->result_count; j++) {
        for (const nt_operand *use = &results[j]; (use = nt_next_consumer(use));) {
            if (!nt_bind_pointwise(&after, use, &results[j].layout) ||
                !nt_join(&both, &own, &after))
                continue;
            nt_step draft = *step;
            draft.epilogue = nt_as_stage(&both);
            nt_step *fused = nt_replace(graph, NT_STEPS(step, use->step), &draft);
            if (fused) return fused;
        }
    }
    return NULL;
}
