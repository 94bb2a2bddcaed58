/* What a buffer held before a step overwrote all of it gets a buffer of its own. In-place ops on
 * intermediate values thereby become ordinary ones, which other rewrites can see through. */
#include "graph/rewrite.h"

nt_step *nt_split_overwritten_buffer(nt_graph *graph, nt_step *step) {
    nt_operand *out = step->out;
    if (!step->op->overwrites || !nt_covers_buffer(out) || out->buffer->has_memory ||
        !nt_last_write(out))
        return NULL;
    nt_buffer *old = out->buffer, *earlier = nt_graph_new_buffer(graph, old->bytes);
    while (earlier && old->first_use != out) nt_operand_set_buffer(old->first_use, earlier);
    return NULL;
}
