/* A sum along rows grows into one kernel with the pointwise steps and the other sums around it.
 * That is how a norm that was written by hand, or its gradient, reads its rows once. */
#include "graph/rewrites/row_reduction.h"

/* The operand's elements as [rows, width], or one for each row if that is all that it has. */
static nt_layout matrix_for(const nt_operand *operand, const int64_t *shape) {
    const bool of_rows = nt_layout_count(&operand->layout) == shape[0];
    nt_layout matrix;
    nt_layout_init(&matrix, "compile", operand->layout.dtype,
                   NT_SHAPE(shape[0], of_rows ? 1 : shape[1]));
    matrix.offset = operand->layout.offset;
    return matrix;
}

bool nt_bind_rows(nt_bound *bound, const nt_step *step, const int64_t *shape) {
    if (!nt_is_pointwise(step) && nt_divisor_of_sum(step) == 0) return false;
    const nt_operand *widest = nt_is_pointwise(step) ? step->out : step->in;
    const nt_layout like = matrix_for(widest, shape),
                    whole = {.ndim = 2, .shape = {shape[0], shape[1]}};
    if (!nt_bind_pointwise(bound, widest, &like) && !nt_bind_sum(bound, widest, &like))
        return false;
    for (int o = 0; o < step->operand_count; o++) {
        nt_operand *operand = o < step->in_count ? &bound->in[o] : &bound->out[o - step->in_count];
        if (operand->on_host) continue;
        nt_expand_to(&operand->layout, &whole);
        const int64_t *strides = operand->layout.strides;
        if (strides[1] > 1) return false;
        if (o < step->in_count || (strides[0] && strides[1])) continue;
        /* One thread writes it, and must not overtake the others that read the old value. */
        if (!(strides[0] || strides[1]) || !operand->buffer->first_use->is_output ||
            operand->buffer->writes > 1)
            return false;
    }
    return true;
}

static nt_step *grow(nt_graph *graph, nt_step *step, const nt_bound *group,
                     const nt_operand *link) {
    nt_bound other, both;
    if (!link || !nt_bind_rows(&other, link->step, group->out->layout.shape) ||
        !nt_join(&both, link->is_output ? &other : group, link->is_output ? group : &other))
        return NULL;
    nt_row_reduction_attrs attrs = {.expr = both.expr};
    for (int j = 0; j < both.expr->result_count; j++) attrs.divisors[j] = both.out[j].divisor;
    const nt_step draft = nt_as_step(&both, &nt_op_row_reduction, step->name, &attrs);
    return nt_replace(graph, NT_STEPS(step, link->step), &draft);
}

nt_step *nt_grow_row_reduction(nt_graph *graph, nt_step *step) {
    nt_bound group;
    if (step->op == &nt_op_row_reduction) {
        nt_bind(&group, nt_expr_of(step), step->in, step->out);
    } else {
        const int64_t rows = nt_divisor_of_sum(step) != 0 ? nt_layout_count(&step->out->layout) : 0;
        const int64_t shape[] = {rows, rows ? nt_layout_count(&step->in->layout) / rows : 0};
        if (shape[1] < 2 || !nt_bind_rows(&group, step, shape) || group.out->layout.strides[1])
            return NULL;
    }
    nt_step *grown = NULL;
    for (int i = 0; !grown && i < step->in_count; i++)
        grown = grow(graph, step, &group, nt_producer(&step->in[i]));
    for (int j = 0; !grown && j < step->out_count; j++)
        for (const nt_operand *use = &step->out[j]; !grown && (use = nt_next_consumer(use));)
            grown = grow(graph, step, &group, use);
    return grown;
}
