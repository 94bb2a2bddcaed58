/* Computes a pointwise result again where it is needed much later, typically by the backward pass,
 * if that reads less than storing it would write. The new step then joins its reader. */
#include "graph/rewrite.h"

/* Within this many ops a reader counts as near. An input is small at this part of the result. */
enum { NEAR = 16, SMALL = 8 };

/* The first of the last readers, if they are pointwise, near each other, and far from the step and
 * from its other readers. */
static nt_operand *late_use(const nt_operand *out) {
    nt_operand *late = NULL;
    for (nt_operand *use = out->next_use; use; use = use->next_use) {
        if (!nt_is_pointwise(use->step)) return NULL; /* it has to be stored anyway */
        if (!nt_are_within(use->previous_use->step, use->step, 2 * NEAR)) late = use;
    }
    return late;
}

static bool pays(const nt_step *step, const nt_step *late) {
    const size_t bytes = step->out->buffer->bytes;
    size_t more_bytes = 0;
    for (const nt_operand *in = step->in; in < step->out; in++) {
        bool is_cheap = in->buffer->bytes <= bytes / SMALL;
        if (!in->buffer->writes && is_cheap) continue;
        for (const nt_operand *use = in; use; use = use->next_use) {
            if (use->is_output && use->step->position < late->position) return false;
            is_cheap |= !use->is_output && nt_is_pointwise(use->step) &&
                        nt_are_within(use->step, late, NEAR);
        }
        if (!is_cheap) more_bytes += in->buffer->bytes;
    }
    return more_bytes < bytes;
}

nt_step *nt_recompute_cheap_step(nt_graph *graph, nt_step *step) {
    if (!nt_is_pointwise(step) || step->out_count != 1 || !nt_is_temporary(step->out) ||
        step->out->buffer->has_memory)
        return NULL;
    nt_operand *late = late_use(step->out);
    if (!late || !pays(step, late->step)) return NULL;
    nt_operand out = *step->out;
    out.buffer = nt_graph_new_buffer(graph, out.buffer->bytes);
    nt_step again = *step;
    again.out = &out;
    if (!nt_graph_insert(graph, late->step, &again)) return NULL;
    for (nt_operand *next; late; late = next) {
        next = late->next_use;
        nt_operand_set_buffer(late, out.buffer);
    }
    return NULL;
}
