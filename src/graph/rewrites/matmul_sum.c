/* Two matmuls whose results are only added are one, whose sums run through both depths. That is how
 * an adapter joins its layer, and how the gradients of sibling projections meet. */
#include "dispatch/attrs/matmul.h"
#include "graph/bound.h"

enum { MOST_HOPS = 8 };

static bool is_row_major(const nt_operand *x) {
    return nt_covers_buffer(x) && nt_layout_is_contiguous(&x->layout, NT_CONTIGUOUS_FORMAT);
}

/* The other end of a row-major float value that is written once and read once, or NULL. */
static nt_operand *other_end(const nt_operand *x) {
    if (!nt_is_temporary_read(x, 1) || !nt_dtype_is_float(x->layout.dtype) ||
        nt_dtype_size(x->layout.dtype) < 2)
        return NULL;
    nt_operand *other = x->is_output ? x->next_use : x->previous_use;
    return other && other->layout.dtype == x->layout.dtype && is_row_major(x) &&
                   is_row_major(other) && nt_are_within(x->step, other->step, NT_REACH)
               ? other
               : NULL;
}

static bool adds(const nt_step *step) { return nt_primitive_of(step) == NT_PRIMITIVE_add; }

/* A matmul among the terms of this value, that is at least as deep as `second`, and of its shape.
 */
static nt_step *partner_in(const nt_operand *value, const nt_step *second, int hops) {
    const nt_operand *made = hops < MOST_HOPS ? other_end(value) : NULL;
    nt_step *step = made ? made->step : NULL, *found = NULL;
    if (nt_step_of(made, &nt_op_matmul))
        return nt_same_layout(&made->layout, &second->out->layout) &&
                       step->in->layout.shape[1] >= second->in->layout.shape[1]
                   ? step
                   : NULL;
    for (int i = 0; !found && (adds(step) || nt_is_copy(step)) && i < step->in_count; i++)
        found = partner_in(&step->in[i], second, hops + 1);
    return found;
}

/* The same among the other terms of the sums that this input goes into. */
static nt_step *partner_beyond(const nt_operand *use, const nt_step *second) {
    nt_step *found = NULL;
    for (int hops = 0; use && !found && hops < MOST_HOPS; hops++, use = other_end(use->step->out)) {
        if (adds(use->step)) found = partner_in(&use->step->in[use == use->step->in], second, 0);
        else if (!nt_is_copy(use->step)) break;
    }
    return found;
}

/* An adapter's result is scaled by a number. Its left operand is far smaller. */
static bool can_scale_first(const nt_step *matmul, const nt_operand *use) {
    const nt_step *step = use->step;
    if (nt_primitive_of(step) != NT_PRIMITIVE_mul) return false;
    const nt_operand *factor = &step->in[use == step->in];
    return nt_layout_span(&factor->layout) == 1 && !factor->buffer->writes &&
           step->out->layout.dtype == use->layout.dtype &&
           8 * matmul->in->layout.shape[1] <= matmul->out->layout.shape[1];
}

static void scale_first(nt_graph *graph, nt_step *matmul, nt_operand *use) {
    nt_step *scaling = use->step;
    nt_operand *a = matmul->in;
    const nt_operand scaled = nt_new_operand(graph, &a->layout);
    nt_bound bound;
    if (!nt_bind(&bound, nt_expr_of(scaling), scaling->in, &scaled)) return;
    bound.in[use - scaling->in] = *a;
    nt_operand *factor = &bound.in[use == scaling->in];
    factor->layout.ndim = 0;
    if (!factor->on_host) nt_expand_to(&factor->layout, &a->layout);
    const nt_step draft = nt_as_pointwise(&bound, scaling->name);
    if (!nt_graph_insert(graph, matmul, &draft)) return;
    a->layout = scaled.layout;
    nt_operand_set_buffer(a, scaled.buffer);
    nt_make_copy(scaling, use);
}

nt_step *nt_fuse_sum_of_matmuls(nt_graph *graph, nt_step *second) {
    if (second->op != &nt_op_matmul || second->out->layout.ndim != 2 ||
        !nt_dtype_is_half(second->out->layout.dtype) ||
        nt_input(second, &nt_op_matmul, NT_MATMUL_BIAS))
        return NULL;
    nt_operand *reader = other_end(second->out), *use = reader;
    const bool is_scaled = reader && can_scale_first(second, reader);
    nt_step *old[MOST_HOPS] = {NULL, second};
    int count = 2;
    for (; use && count < MOST_HOPS && (nt_is_copy(use->step) || (is_scaled && use == reader));
         use = other_end(use->step->out))
        old[count++] = use->step;
    nt_step *sum = use && adds(use->step) ? use->step : NULL, original;
    const nt_operand *rest = sum ? &sum->in[use == sum->in] : NULL;
    const nt_step *first = old[0] = rest && !rest->on_host ? partner_beyond(use, second) : NULL;
    if (!first) return NULL;
    if (is_scaled) scale_first(graph, second, reader);

    /* The sum must let go of the second result first, and is put back if that was in vain. */
    if (!nt_step_copy(&original, sum)) return NULL;
    nt_make_copy(sum, rest);
    const nt_operand *bias = nt_input(first, &nt_op_matmul, NT_MATMUL_BIAS);
    const nt_step draft = {.op = &nt_op_matmul_sum,
                           .name = first->name,
                           .attrs = first->attrs,
                           NT_OPERANDS(in, first->in[NT_MATMUL_A], first->in[NT_MATMUL_B],
                                       bias ? *bias : (nt_operand){0}, second->in[NT_MATMUL_A],
                                       second->in[NT_MATMUL_B]),
                           NT_OPERANDS(out, *first->out)};
    if (!nt_replace(graph, (nt_steps){old, count}, &draft)) nt_step_assign(sum, &original);
    nt_step_free_copy(&original);
    return NULL;
}
