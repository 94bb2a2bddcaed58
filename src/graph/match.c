/* The matcher: what is next to a step in the flow of values. */
#include "dispatch/attrs/reduce.h"
#include "graph/rewrite.h"

nt_operand *nt_input(const nt_step *step, const nt_op *op, int index) {
    const bool has = step && step->op == op && index < step->in_count && step->in[index].buffer;
    return has ? &step->in[index] : NULL;
}

nt_step *nt_step_of(const nt_operand *operand, const nt_op *op) {
    return operand && operand->step->op == op ? operand->step : NULL;
}

nt_operand *nt_last_write(const nt_operand *operand) {
    if (!operand || !operand->buffer || !operand->buffer->writes) return NULL;
    nt_operand *use = operand->previous_use;
    while (use && (!use->is_output || use->step == operand->step)) use = use->previous_use;
    return use;
}

nt_operand *nt_producer(const nt_operand *operand) {
    nt_operand *write = nt_last_write(operand);
    return write && nt_are_within(write->step, operand->step, NT_REACH) ? write : NULL;
}

nt_operand *nt_next_consumer(const nt_operand *operand) {
    nt_operand *use = operand && operand->buffer ? operand->next_use : NULL;
    while (use && operand->is_output && use->step == operand->step) use = use->next_use;
    return use && !use->is_output && nt_are_within(use->step, operand->step, NT_REACH) ? use : NULL;
}

bool nt_is_unchanged_since(const nt_operand *input, const nt_step *since) {
    const nt_operand *write = nt_last_write(input);
    return !write || write->step->position < since->position;
}

bool nt_keeps_value(const nt_operand *operand, const nt_step *last) {
    const nt_buffer *buffer = operand->buffer;
    for (const nt_operand *use = buffer->writes ? buffer->last_use : NULL;
         use && use->step->position > operand->step->position; use = use->previous_use)
        if (use->is_output && use->step->position <= last->position) return false;
    return true;
}

bool nt_is_result(const nt_operand *operand) {
    if (!operand) return false;
    const nt_step *step = operand->step;
    return step->epilogue.expr ? operand >= step->epilogue.out : operand == step->out;
}

bool nt_is_temporary(const nt_operand *operand) {
    return operand && nt_covers_buffer(operand) && !operand->buffer->held &&
           operand->buffer->writes == 1;
}

bool nt_is_temporary_read(const nt_operand *operand, int reads) {
    return nt_is_temporary(operand) && operand->buffer->reads == reads;
}

bool nt_is_copy(const nt_step *step) {
    if (!nt_is_pointwise(step) || step->in_count != 1 || step->out_count != 1 || step->in->on_host)
        return false;
    const nt_expr *expr = nt_expr_of(step);
    return expr->nodes[expr->results[0]].dtype == step->out->layout.dtype && nt_expr_is_cast(expr);
}

bool nt_is_plain_copy(const nt_step *step) {
    return nt_is_copy(step) && step->in->layout.dtype == step->out->layout.dtype;
}

int nt_primitive_of(const nt_step *step) {
    if (!nt_is_pointwise(step) || step->out_count != 1) return NT_PRIMITIVE_COUNT;
    const nt_expr *expr = nt_expr_of(step);
    const int count = expr->input_count, extra = expr->node_count - count - 1;
    const nt_expr_node *call = expr->nodes + count;
    const bool ends_in_cast = extra == 1 && call[1].kind == NT_NODE_CALL && !call[1].form &&
                              call[1].primitive == NT_PRIMITIVE_identity;
    bool is_one = (!extra || ends_in_cast) && call->kind == NT_NODE_CALL && !call->form &&
                  nt_primitives[call->primitive].arity == count;
    for (int i = 0; is_one && i < count; i++) is_one = call->arguments[i] == i;
    return is_one ? call->primitive : NT_PRIMITIVE_COUNT;
}

double nt_divisor_of_sum(const nt_step *step) {
    if (!nt_input(step, &nt_op_reduce, 0) || step->epilogue.expr) return 0;
    const nt_reduce_attrs *attrs = step->attrs;
    return attrs->kind == NT_REDUCE_SUM ? attrs->divisor : 0;
}
