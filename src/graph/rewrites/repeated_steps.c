/* A pointwise step that repeats an earlier one is dropped. Under autocast, for one, each of three
 * projections casts the same input. */
#include "graph/rewrite.h"

static bool repeats(const nt_step *step, const nt_step *earlier) {
    if (!nt_is_pointwise(earlier) || nt_expr_of(earlier) != nt_expr_of(step)) return false;
    nt_operand moved = *step->out;
    moved.buffer = earlier->out->buffer;
    bool same = moved.buffer->writes == 1 && nt_same_operand(&moved, earlier->out);
    for (int i = 0; same && i < step->in_count; i++)
        same = nt_same_operand(&step->in[i], &earlier->in[i]) &&
               nt_is_unchanged_since(&step->in[i], earlier);
    return same;
}

nt_step *nt_share_repeated_step(nt_graph *graph, nt_step *step) {
    (void)graph;
    if (!nt_is_pointwise(step) || step->out_count > 1 || !nt_is_temporary(step->out)) return NULL;
    nt_step *earlier = step->previous;
    while (earlier && nt_are_within(earlier, step, NT_REACH) && !repeats(step, earlier))
        earlier = earlier->previous;
    if (!earlier || !nt_are_within(earlier, step, NT_REACH)) return NULL;
    while (step->out->next_use) nt_operand_set_buffer(step->out->next_use, earlier->out->buffer);
    nt_step_remove(step);
    return NULL;
}
