/* The verifier: what must hold of a graph after every pass. */
#include "graph/rewrite.h"

static const char *fault_of_names(const char *names, const nt_operand *operands, int count) {
    nt_operand_name name;
    for (int i = 0; i < count; i++) {
        if (!nt_name_of_operand(names, i, &name)) return "it has too many operands";
        if (!operands[i].layout.dtype && !name.is_optional) return "an operand is absent";
    }
    return nt_name_of_operand(names, count, &name) && !name.is_optional ? "an operand is missing"
                                                                        : NULL;
}

static const char *fault_of_expression(const nt_step_stage *stage, const nt_layout *shape) {
    const nt_expr *expr = stage->expr;
    for (int o = 0; expr && o < expr->input_count + expr->result_count; o++) {
        const bool is_input = o < expr->input_count;
        const nt_operand *operand = is_input ? &stage->in[o] : &stage->out[o - expr->input_count];
        if (is_input && operand->layout.dtype != expr->nodes[o].dtype)
            return "an input has another dtype than its expression takes";
        if (!operand->on_host &&
            !nt_same_ints(nt_layout_shape(&operand->layout), nt_layout_shape(shape)))
            return "the operands of an expression differ in shape";
    }
    return NULL;
}

static const char *fault_of_operand(const nt_operand *operand) {
    const nt_buffer *buffer = operand->buffer;
    if (!buffer) return NULL;
    const nt_layout *layout = &operand->layout;
    const size_t end =
        (size_t)(layout->offset + nt_layout_span(layout)) * nt_dtype_size(layout->dtype);
    if (nt_layout_count(layout) && end > buffer->bytes) return "an operand reaches past its buffer";
    if (operand->next_use && operand->next_use->step->position < operand->step->position)
        return "the uses of a buffer are out of order";
    /* Only the program itself may read what nothing has written. */
    const nt_operand *first = buffer->first_use;
    while (first && !first->is_output) first = first->next_use;
    const bool is_written = first && first->step->position <= operand->step->position;
    return is_written || buffer->has_memory || (buffer->is_recorded && !buffer->was_written)
               ? NULL
               : "it reads a value that no step has made";
}

static const char *fault_of_step(const nt_graph *graph, const nt_step *step) {
    const char *fault = fault_of_names(step->op->inputs, step->in, step->in_count);
    if (!fault) fault = fault_of_names(step->op->outputs, step->out, step->out_count);
    if (!fault && nt_is_pointwise(step))
        fault = fault_of_expression(&(nt_step_stage){nt_expr_of(step), step->in, step->out},
                                    &step->out->layout);
    if (!fault) fault = fault_of_expression(&step->prologue, &step->in->layout);
    if (!fault) fault = fault_of_expression(&step->epilogue, &step->out->layout);
    for (int i = 0; !fault && i < step->operand_count; i++)
        fault = fault_of_operand(&step->operands[i]);
    if (fault) return fault;
    if ((step->prologue.expr && step->prologue.out->buffer) ||
        (step->epilogue.expr && step->epilogue.in->buffer))
        return "a stage is not linked to its op";
    if (!nt_aliasing_is_allowed(step)) return "an output overlaps another operand";
    return step->decomposes || nt_fit_of(graph, step) != NT_CANNOT_RUN ? NULL
                                                                       : "no kernel can run it";
}

bool nt_verify(const nt_graph *graph, const char *pass) {
    for (const nt_step *step = graph->first; step; step = step->next) {
        const char *fault = fault_of_step(graph, step);
        if (fault)
            return nt_fail(NT_ERROR_RUNTIME, "compile: the pass %s left a faulty step, %s: %s",
                           pass, nt_parts_of(step), fault);
    }
    for (size_t b = 0; b < graph->buffer_count; b++) {
        const nt_buffer *buffer = graph->buffers[b];
        if (buffer->held && buffer->was_written && !buffer->writes)
            return nt_fail(NT_ERROR_RUNTIME, "compile: the pass %s lost a result", pass);
    }
    return true;
}
