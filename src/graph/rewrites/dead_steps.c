/* Drops the steps, and the results of expressions, that nothing can read. */
#include "graph/bound.h"

static bool is_live(const nt_operand *out) {
    if (!out->buffer) return false;
    for (const nt_operand *use = out->next_use; use; use = use->next_use) {
        if (use->step == out->step) continue;
        if (!use->is_output || use->also_read) return true;
        if (nt_covers_buffer(use)) return false;
    }
    return out->buffer->held;
}

/* False if it has no results to drop, or none to keep. */
static bool keep_live_results(nt_bound *bound, const nt_step_stage *stage) {
    if (!stage->expr) return false;
    const int count = stage->expr->result_count;
    uint32_t live = 0;
    for (int j = 0; j < count; j++)
        live |= (uint32_t)(!stage->out[j].buffer || is_live(&stage->out[j])) << j;
    return live && live != (1U << count) - 1 &&
           nt_bind(bound, stage->expr, stage->in, stage->out) && nt_keep_results(bound, live);
}

nt_step *nt_drop_dead_step(nt_graph *graph, nt_step *step) {
    (void)graph;
    bool needed = step->op->has_effects && !step->out_count;
    for (int i = 0; i < step->operand_count; i++)
        needed = needed || (step->operands[i].is_output && is_live(&step->operands[i]));
    if (!needed) {
        nt_step_remove(step);
        return NULL;
    }
    nt_bound kept;
    nt_step draft = *step;
    if (nt_is_pointwise(step)) {
        const nt_step_stage own = {nt_expr_of(step), step->in, step->out};
        if (!keep_live_results(&kept, &own)) return NULL;
        draft = nt_as_pointwise(&kept, step->name);
    } else if (keep_live_results(&kept, &step->prologue)) {
        draft.prologue = nt_as_stage(&kept);
    } else if (keep_live_results(&kept, &step->epilogue) && kept.expr->input_count &&
               !kept.in->buffer) {
        draft.epilogue = nt_as_stage(&kept);
    } else {
        return NULL;
    }
    return nt_step_assign(step, &draft);
}
