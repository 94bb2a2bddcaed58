/* Pointwise steps become one kernel: each with those that feed it, and then with those that read
 * the same array. */
#include "graph/bound.h"

/* Steps that only share an input must be this near, since one's results then live longer. */
enum { SIBLING_STEPS = 16 };

/* The two operands are the same elements, as an earlier and a later step see them. */
static nt_step *fuse(nt_graph *graph, const nt_operand *a, const nt_operand *b) {
    nt_bound first, second, both;
    if (!a) return NULL;
    const bool share_a_shape =
        (nt_bind_pointwise(&first, a, &b->layout) && nt_bind_pointwise(&second, b, &b->layout)) ||
        (nt_bind_pointwise(&first, a, &a->layout) && nt_bind_pointwise(&second, b, &a->layout));
    if (!share_a_shape || !nt_join(&both, &first, &second)) return NULL;
    const nt_step draft = nt_as_pointwise(&both, a->step->name);
    return nt_replace(graph, NT_STEPS(a->step, b->step), &draft);
}

nt_step *nt_fuse_pointwise_producer(nt_graph *graph, nt_step *step) {
    for (int i = 0; nt_is_pointwise(step) && i < step->in_count; i++) {
        nt_step *fused = fuse(graph, nt_producer(&step->in[i]), &step->in[i]);
        if (fused) return fused;
    }
    return NULL;
}

static bool is_whole_array(const nt_operand *operand) {
    return !operand->is_output && !operand->on_host && !nt_layout_is_expanded(&operand->layout);
}

nt_step *nt_fuse_pointwise_sibling(nt_graph *graph, nt_step *step) {
    if (!nt_is_pointwise(step)) return NULL;
    const nt_step *limit = step;
    for (int seen = 0; seen < SIBLING_STEPS && limit->previous; seen += limit->op != NULL)
        limit = limit->previous;
    for (const nt_operand *own = step->in; own < step->out; own++) {
        for (const nt_operand *use = is_whole_array(own) ? own->previous_use : NULL;
             use && use->step->position >= limit->position &&
             nt_are_within(use->step, step, NT_REACH);
             use = use->previous_use) {
            nt_step *fused =
                use->step != step && is_whole_array(use) ? fuse(graph, use, own) : NULL;
            if (fused) return fused;
        }
    }
    return NULL;
}
