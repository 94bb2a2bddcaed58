/* Gathers the casts of parameters, and of their gradients, into multi-tensor launches. Each is too
 * small to fill a GPU, and a model has hundreds. */
#include <stdlib.h>

#include "expr/builder.h"
#include "graph/program.h"

typedef enum { OTHER, OF_PARAMETER, OF_GRADIENT } cast_kind;

/* A larger cast pays for its own launch, and moving it would hold much memory for longer. */
enum { MAX_ELEMENTS = 1 << 22 };

static cast_kind kind_of(const nt_program *program, const nt_step *step) {
    if (!nt_is_copy(step) || !nt_covers_buffer(program, step->out) ||
        !nt_same_strides(&step->in->layout, &step->out->layout) ||
        nt_layout_count(&step->out->layout) > MAX_ELEMENTS)
        return OTHER;
    const nt_buffer *from = &program->buffers[step->in->buffer],
                    *to = &program->buffers[step->out->buffer];
    if (to->has_memory || to->writes > 1) return OTHER;
    if (from->writes == 0) return OF_PARAMETER;
    return from->writes == 1 && !from->has_memory && to->reads == 0 ? OF_GRADIENT : OTHER;
}

/* Those of parameters read nothing that the list writes, so all can run with the first. Nothing
 * reads those of gradients, so all can run with the last. */
static void gather(nt_program *program, nt_step *first, cast_kind kind, nt_step **members) {
    int count = 0;
    for (nt_step *step = first; step < program->steps + program->step_count; step++)
        if (step->expr == first->expr && kind_of(program, step) == kind) members[count++] = step;
    if (count < 2) return;
    /* The multi-tensor op writes to one of its inputs, so each output is listed as one too. */
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    const int source = nt_builder_input(&builder, first->in->layout.dtype, NT_RANK_TENSOR);
    nt_builder_input(&builder, first->out->layout.dtype, NT_RANK_TENSOR);
    const int result = nt_builder_cast(&builder, source, first->out->layout.dtype);
    const nt_expr *expr = nt_builder_finish(&builder, &result, 1, NULL);
    nt_operand *in = nt_allocate(3 * (size_t)count, sizeof *in);
    if (!in) return;
    nt_operand *out = in + 2 * count;
    for (int i = 0; i < count; i++) {
        in[2 * i] = *members[i]->in;
        in[2 * i + 1] = out[i] = *members[i]->out;
        nt_step_remove(program, members[i]);
    }
    nt_step *batch = members[kind == OF_PARAMETER ? 0 : count - 1];
    *batch = (nt_step){.id = &nt_op_foreach, .name = "copy", .expr = expr};
    nt_text_printf(&batch->parts, "copy of %d tensors", count);
    nt_step_set_operands(program, batch, in, 2 * count, out, count);
    free(in);
}

void nt_batch_casts(nt_program *program) {
    if (program->device.type == NT_DEVICE_CPU) return;
    nt_step **members = nt_allocate((size_t)program->step_count, sizeof(nt_step *));
    for (nt_step *step = program->steps;
         step < program->steps + program->step_count && !nt_failed(); step++) {
        const cast_kind kind = kind_of(program, step);
        if (kind != OTHER) gather(program, step, kind, members);
    }
    free(members);
}
