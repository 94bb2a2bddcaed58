/* The `grad` of a tensor: reading it, setting it and adding to it. */
#include <stdlib.h>
#include <string.h>

#include "autograd/node.h"
#include "ops/ops.h"

static void destroy_cell(void *object) {
    nt_release(((nt_grad_cell *)object)->grad);
    free(object);
}

nt_grad_cell *nt_grad_cell_of(nt_tensor *x) {
    if (!x->grad) x->grad = nt_object_new(sizeof *x->grad, destroy_cell);
    return x->grad;
}

static void fill_cell(nt_grad_cell *cell, nt_tensor *grad) {
    if (!cell) return;
    nt_tensor *old = cell->grad;
    cell->grad = nt_retain(grad);
    nt_release(old);
}

nt_tensor *nt_grad(const nt_tensor *x) { return x && x->grad ? x->grad->grad : NULL; }

void nt_set_grad(nt_tensor *x, nt_tensor *grad) {
    if (!nt_inputs_ok("grad", x)) return;
    if (!grad) fill_cell(x->grad, NULL);
    else if (grad == x) nt_fail(NT_ERROR_RUNTIME, "grad: a tensor cannot be its own gradient");
    else if (!nt_same_shape(grad, x) || nt_dtype_of(grad) != nt_dtype_of(x) ||
             !nt_same_device(nt_device_of(grad), nt_device_of(x)))
        nt_fail(NT_ERROR_RUNTIME,
                "grad: got %s of %s on %s for a tensor %s of %s on %s; they must be alike",
                nt_shape_text(grad).str, nt_dtype_name(nt_dtype_of(grad)),
                nt_device_text(nt_device_of(grad)).str, nt_shape_text(x).str,
                nt_dtype_name(nt_dtype_of(x)), nt_device_text(nt_device_of(x)).str);
    else fill_cell(nt_grad_cell_of(x), grad);
}

bool nt_is_private(const nt_tensor *x) {
    return nt_has_one_reference(x) && nt_storage_is_unshared(x->storage) && !x->storage->exposed &&
           !nt_is_sparse(x) && !nt_block_has_other_users(x->storage->block) && !x->requires_grad &&
           !x->storage->samples && !nt_has_tangent(x) && nt_layout_is_dense(&x->layout);
}

nt_tensor *nt_add_gradients(nt_tensor *a, nt_tensor *b, bool in_place) {
    if (in_place && nt_is_sparse(b)) return nt_sparse_add_(a, b);
    if (nt_is_sparse(a) || nt_is_sparse(b)) return nt_sparse_add(a, b);
    if (!nt_is_complex(a)) return in_place ? nt_add_(a, b) : nt_add(a, b);
    nt_tensor *sum = in_place ? a : nt_clone(a, NT_CONTIGUOUS_FORMAT);
    return nt_add_(nt_view_as_real(sum), nt_view_as_real(b)) ? sum : NULL;
}

void nt_accumulate(nt_grad_cell *cell, nt_tensor *gradient, const nt_layout *like) {
    if (nt_failed()) return;
    if (cell->grad) {
        gradient = nt_add_gradients(cell->grad, gradient, !nt_grad_enabled());
    } else if (nt_is_sparse(gradient)) {
        /* Its values may be another tensor's gradient too, and an optimizer may scale them. */
        nt_sparse_parts parts = nt_sparse_parts_of(gradient);
        parts.values = nt_clone(parts.values, NT_CONTIGUOUS_FORMAT);
        if (!gradient->requires_grad) gradient = nt_sparse_new(parts, nt_shape(gradient));
    } else {
        /* In its tensor's layout, so that an optimizer sees the two as flat runs in one order. */
        nt_layout layout;
        nt_layout_like(&layout, "grad", like, like->dtype, NT_PRESERVE_FORMAT);
        if (!nt_is_private(gradient) || !nt_same_strides(&gradient->layout, &layout))
            gradient = nt_copy_(nt_tensor_new(&layout, nt_device_of(gradient)), gradient, false);
        if (!gradient) return;
        /* Strides may still differ where a size is 1. */
        memcpy(gradient->layout.strides, layout.strides, sizeof layout.strides);
        gradient->view_kind = NT_VIEW_IS_PLAIN;
    }
    if (gradient) fill_cell(cell, gradient);
}
