/* A norm's backward kernel computes the forward result again, from the x that it reads anyway, in
 * place of loading it for the gradient of an activation. That result then need not be stored. */
#include "dispatch/attrs/norm.h"
#include "graph/bound.h"

/* The forward step's x as it lies in memory, which is a result of its prologue if it has one. */
static const nt_operand *stored_x(const nt_step *forward) {
    const nt_expr *expr = forward->prologue.expr;
    for (int j = 1; expr && j < expr->result_count; j++)
        if (expr->results[j] == expr->results[0]) return &forward->prologue.out[j];
    return &forward->in[NT_NORM_X];
}

/* The part of its epilogue that gives `made`, if that reads no large array. */
static bool bind_again(nt_bound *again, const nt_operand *made) {
    const nt_step *forward = made->step;
    const ptrdiff_t result = forward->epilogue.expr ? made - forward->epilogue.out : 0;
    bool is_cheap = nt_bind_epilogue(again, forward) && nt_keep_results(again, 1U << result);
    for (const nt_operand *in = again->in; is_cheap && in < again->in + again->expr->input_count;
         in++)
        is_cheap = !in->buffer || in->on_host || nt_layout_is_expanded(&in->layout);
    return is_cheap;
}

nt_step *nt_recompute_norm_output(nt_graph *graph, nt_step *step) {
    if (!step->op->forward_result || !step->prologue.expr) return NULL;
    const nt_operand *rstd = nt_last_write(&step->in[NT_SAVED_RSTD]), *in = step->in;
    const nt_step *forward = rstd && rstd->step->op->takes_epilogue ? rstd->step : NULL;
    if (!forward || !nt_same_operand(stored_x(forward), &in[NT_SAVED_X]) ||
        !nt_same_operand(&forward->in[NT_NORM_WEIGHT], &in[NT_SAVED_WEIGHT]))
        return NULL;
    for (int i = 0; i < step->prologue.expr->input_count; i++) {
        const nt_operand *read = &step->prologue.in[i], *made = nt_last_write(read);
        nt_bound again, own, both;
        if (!nt_is_result(made) || made->step != forward || !nt_same_operand(made, read) ||
            !bind_again(&again, made) || !nt_bind_prologue(&own, step) ||
            !nt_join(&both, &again, &own))
            continue;
        const bool stores_it = both.expr->result_count > own.expr->result_count;
        if (!nt_keep_results(&both, stores_it ? ~2U : ~0U)) return NULL;
        nt_step draft = *step;
        draft.prologue = nt_as_stage(&both);
        draft.in =
            (nt_operand[]){in[NT_DY],         *stored_x(forward), forward->in[NT_NORM_WEIGHT],
                           in[NT_SAVED_MEAN], in[NT_SAVED_RSTD],  forward->in[NT_NORM_BIAS]};
        draft.in_count = NT_SAVED_BIAS + 1;
        return nt_replace(graph, NT_STEPS(step), &draft);
    }
    return NULL;
}
