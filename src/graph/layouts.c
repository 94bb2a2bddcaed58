/* How the layouts of operands relate to each other. */
#include <stdlib.h>

#include "graph/rewrite.h"

void nt_expand_to(nt_layout *layout, const nt_layout *target) {
    while (layout->ndim < target->ndim) nt_layout_insert_dim(layout, "compile", 0);
    for (int d = 0; d < layout->ndim; d++) {
        if (layout->shape[d] != target->shape[d]) layout->strides[d] = 0;
        layout->shape[d] = target->shape[d];
    }
}

bool nt_same_layout(const nt_layout *a, const nt_layout *b) {
    return a->dtype == b->dtype && a->offset == b->offset && nt_same_strides(a, b);
}

bool nt_same_operand(const nt_operand *a, const nt_operand *b) {
    return a->buffer == b->buffer && nt_same_layout(&a->layout, &b->layout);
}

bool nt_may_overlap(const nt_operand *first, const nt_operand *second) {
    const nt_layout *a = &first->layout, *b = &second->layout;
    if (!first->buffer || first->buffer != second->buffer) return false;
    if (a->dtype != b->dtype) return true;
    if (a->offset + nt_layout_span(a) <= b->offset || b->offset + nt_layout_span(b) <= a->offset)
        return false;
    /* Like blocks of columns of one matrix: together they are one layout that does not overlap. */
    nt_layout both = *a;
    if (!nt_same_strides(a, b) || both.ndim == NT_MAX_DIMS) return true;
    both.shape[both.ndim] = 2;
    both.strides[both.ndim++] = llabs(a->offset - b->offset);
    return nt_layout_may_overlap(&both);
}

static size_t bytes_of(const nt_layout *layout) {
    return (size_t)nt_layout_count(layout) * nt_dtype_size(layout->dtype);
}

bool nt_covers_buffer(const nt_operand *operand) {
    return operand->buffer && nt_layout_is_dense(&operand->layout) &&
           bytes_of(&operand->layout) == operand->buffer->bytes;
}

nt_operand nt_new_operand(nt_graph *graph, const nt_layout *model) {
    nt_operand fresh = {.buffer = nt_graph_new_buffer(graph, bytes_of(model))};
    nt_layout_init(&fresh.layout, "compile", model->dtype, nt_layout_shape(model));
    nt_layout_pack_like(&fresh.layout, &model, 1);
    return fresh;
}

/* The dimensions by falling stride. */
static void dims_by_stride(const nt_layout *layout, int *order) {
    for (int d = 0; d < layout->ndim; d++) {
        int at = d;
        for (; at > 0 && layout->strides[order[at - 1]] < layout->strides[d]; at--)
            order[at] = order[at - 1];
        order[at] = d;
    }
}

static nt_layout reordered(const nt_layout *layout, const int *order) {
    nt_layout result = *layout;
    for (int d = 0; d < layout->ndim; d++) {
        result.shape[d] = layout->shape[order[d]];
        result.strides[d] = layout->strides[order[d]];
    }
    return result;
}

/* In memory order both `from` and `to` are row-major, and one is a plain reshape of the other. */
bool nt_carry_layout(nt_layout *layout, const nt_layout *from, const nt_layout *to) {
    if (from->dtype != to->dtype || from->offset != to->offset) return false;
    if (nt_same_strides(from, to)) return true;
    if (nt_layout_count(from) != nt_layout_count(to) || !nt_layout_is_dense(from) ||
        !nt_layout_is_dense(to))
        return false;
    int from_order[NT_MAX_DIMS], to_order[NT_MAX_DIMS];
    dims_by_stride(from, from_order);
    dims_by_stride(to, to_order);
    const nt_layout old = reordered(layout, from_order), target = reordered(to, to_order);
    nt_layout flat;
    if (!nt_layout_init(&flat, "compile", layout->dtype, nt_layout_shape(&target)) ||
        !nt_layout_reshape(&flat, &old))
        return false;
    *layout = flat;
    for (int d = 0; d < flat.ndim; d++) {
        layout->shape[to_order[d]] = flat.shape[d];
        layout->strides[to_order[d]] = flat.strides[d];
    }
    return true;
}

/* Both layouts in the fewest dimensions, by from's falling strides. */
static void merge_dims(nt_layout *from, nt_layout *to) {
    int order[NT_MAX_DIMS];
    dims_by_stride(from, order);
    *from = reordered(from, order), *to = reordered(to, order);
    for (int d = from->ndim - 1; d >= 0; d--) {
        const bool merges =
            d + 1 < to->ndim && to->strides[d] == to->strides[d + 1] * to->shape[d + 1];
        if (!merges && from->shape[d] > 1) continue;
        if (merges) from->shape[d + 1] = to->shape[d + 1] *= to->shape[d];
        nt_layout_remove_dim(from, d), nt_layout_remove_dim(to, d);
    }
}

/* Each dimension of the view must move along just one of the merged ones, and stay within it. */
bool nt_move_view(nt_layout *view, const nt_layout *from, const nt_layout *to) {
    nt_layout old = *from, target = *to, moved = *view;
    if (view->dtype != from->dtype || !nt_layout_count(view)) return false;
    merge_dims(&old, &target);
    moved.offset = target.offset;
    for (int d = 0; d < old.ndim; d++) {
        const int64_t unit = old.strides[d];
        int64_t last = view->offset / unit % old.shape[d];
        moved.offset += last * target.strides[d];
        for (int v = 0; v < view->ndim; v++) {
            const int64_t steps = view->strides[v] / unit;
            if (view->shape[v] == 1 || steps == 0 || steps >= old.shape[d]) continue;
            if (view->strides[v] % unit) return false;
            moved.strides[v] = steps * target.strides[d];
            last += steps * (view->shape[v] - 1);
        }
        if (last >= old.shape[d]) return false;
    }
    *view = moved;
    return true;
}

bool nt_across_copy(const nt_operand *operand, const nt_operand *like, nt_operand *other) {
    if (!operand || !nt_is_copy(operand->step)) return false;
    *other = operand->is_output ? *operand->step->in : *operand->step->out;
    return nt_carry_layout(&other->layout, &operand->layout, &like->layout);
}
