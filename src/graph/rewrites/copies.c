/* Copies that need not be made. */
#include "graph/rewrite.h"

enum { MOST_OUTPUTS = 8 };

/* What reads an exact copy of a value that never changes can read that value. */
nt_step *nt_skip_copy(nt_graph *graph, nt_step *copy) {
    (void)graph;
    if (!nt_is_plain_copy(copy) || !nt_is_temporary(copy->out) || copy->out->buffer->has_memory ||
        !nt_covers_buffer(copy->in) || copy->in->buffer->has_memory ||
        !nt_same_strides(&copy->in->layout, &copy->out->layout) ||
        !nt_is_unchanged_since(copy->in->buffer->last_use, copy) ||
        copy->in->buffer->last_use->is_output)
        return NULL;
    while (copy->out->next_use) nt_operand_set_buffer(copy->out->next_use, copy->in->buffer);
    nt_step_remove(copy);
    return NULL;
}

/* A step whose result is only copied somewhere writes it there. That is how attention comes to put
 * its gradients straight into those of a packed projection. */
nt_step *nt_forward_copy(nt_graph *graph, nt_step *copy) {
    const nt_operand *made = nt_is_copy(copy) ? nt_producer(copy->in) : NULL;
    nt_operand target;
    /* Memory from before the graph may be another library's, and aligned otherwise. */
    if (!nt_is_temporary_read(made, 1) || !nt_across_copy(copy->in, made, &target) ||
        target.layout.dtype != made->layout.dtype || target.buffer->has_memory || made->also_read)
        return NULL;
    nt_step *writer = made->step, draft = *writer;
    const bool is_alike =
        target.layout.offset == 0 && nt_same_strides(&target.layout, &made->layout);
    if (made >= writer->out + writer->out_count || writer->out_count > MOST_OUTPUTS ||
        !(is_alike || (writer->op->can_write && writer->op->can_write(&target.layout))))
        return NULL;
    nt_operand out[MOST_OUTPUTS];
    for (int j = 0; j < writer->out_count; j++)
        out[j] = &writer->out[j] == made ? target : writer->out[j];
    draft.out = out;
    return nt_replace(graph, NT_STEPS(writer, copy), &draft);
}
