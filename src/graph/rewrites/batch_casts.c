/* The casts of parameters, and those of their gradients, become multi-tensor launches. Each is too
 * small to fill a GPU, and a model has hundreds. */
#include "expr/builder.h"
#include "graph/rewrite.h"

typedef enum { OTHER, OF_PARAMETER, OF_GRADIENT } cast_kind;

/* A larger cast pays for its own launch, and moving it would hold much memory for longer. */
enum { MAX_ELEMENTS = 1 << 22 };

/* Those of parameters read nothing that the graph writes, so all can run with the first. Nothing
 * reads those of gradients, so all can run with the last. */
static cast_kind kind_of(const nt_step *step) {
    if (!nt_is_copy(step) || !nt_covers_buffer(step->out) ||
        !nt_same_strides(&step->in->layout, &step->out->layout) ||
        nt_layout_count(&step->out->layout) > MAX_ELEMENTS)
        return OTHER;
    const nt_buffer *from = step->in->buffer, *to = step->out->buffer;
    if (to->has_memory || to->writes > 1) return OTHER;
    if (from->writes == 0) return OF_PARAMETER;
    return from->writes == 1 && !from->has_memory && to->reads == 0 ? OF_GRADIENT : OTHER;
}

nt_step *nt_batch_casts(nt_graph *graph, nt_step *first) {
    const cast_kind kind = kind_of(first);
    nt_step **members = kind ? nt_scope_alloc((size_t)graph->step_count, sizeof(nt_step *)) : NULL;
    int count = 0;
    for (nt_step *step = first; members && step; step = step->next)
        if (kind_of(step) == kind && nt_expr_of(step) == nt_expr_of(first)) members[count++] = step;
    nt_operand *in = count > 1 ? nt_scope_alloc(3 * (size_t)count, sizeof *in) : NULL;
    if (!in) return NULL;
    /* The multi-tensor op writes to one of its inputs, so each output is listed as one too. */
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    const int source = nt_builder_input(&builder, first->in->layout.dtype, NT_RANK_TENSOR);
    nt_builder_input(&builder, first->out->layout.dtype, NT_RANK_TENSOR);
    const int result = nt_builder_cast(&builder, source, first->out->layout.dtype);
    const nt_step draft = {
        .op = &nt_op_foreach,
        .name = "copy",
        .attrs = &(nt_pointwise_attrs){nt_builder_finish(&builder, &result, 1, NULL), 0},
        .in = in,
        .out = in + 2 * count,
        .in_count = 2 * count,
        .out_count = count};
    for (int i = 0; i < count; i++) {
        in[2 * i] = *members[i]->in;
        in[2 * i + 1] = draft.out[i] = *members[i]->out;
    }
    nt_step *batch = nt_replace(graph, (nt_steps){members, count}, &draft);
    if (!batch) return NULL;
    nt_text_free(&batch->parts);
    nt_text_printf(&batch->parts, "copy of %d tensors", count);
    return batch;
}
