/* The backward pass: views written in place, saved tensors, hooks, and gradients of gradients. */
#include "check.h"
#include "expr/expr.h"

static nt_tensor *leaf(nt_tensor *values) { return nt_requires_grad_(values, true); }
static nt_tensor *total(nt_tensor *x) { return nt_sum(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT); }

static nt_tensor *gradient_of(nt_tensor *y, nt_tensor *x) {
    const nt_backward_options options = {
        .inputs = NT_LIST(x), .retain_graph = true, .create_graph = true};
    const nt_tensors found = nt_gradients(NT_LIST(total(y)), &options);
    return found.count ? found.items[0] : NULL;
}

static void gradients_add_up(void) {
    nt_tensor *x = leaf(FLOATS(1, 2, 3));
    for (int i = 0; i < 2; i++) nt_backward(total(nt_add(nt_mul(x, x), x)));
    CHECK_CLOSE(nt_grad(x), FLOATS(6, 10, 14), 0);
}

static void two_leaves_never_share_a_gradient(void) {
    nt_tensor *a = leaf(FLOATS(1, 2)), *b = leaf(FLOATS(3, 4));
    nt_backward(total(nt_mul(nt_add(a, b), FLOATS(5, 6))));
    nt_fill_(nt_grad(a), 0);
    CHECK_CLOSE(nt_grad(b), FLOATS(5, 6), 0);
}

static void a_write_to_a_view_reaches_its_base_and_other_views(void) {
    nt_tensor *x = leaf(FLOATS(1, 2, 3, 4)), *w = leaf(FLOATS(10, 20));
    nt_tensor *y = nt_mul(x, nt_number(2)), *tail = nt_narrow(y, 0, 2, 2);
    nt_mul_(nt_narrow(y, 0, 1, 2), w);
    nt_backward(nt_add(total(y), total(tail)));
    CHECK_CLOSE(nt_grad(x), FLOATS(2, 20, 80, 4), 0);
    CHECK_CLOSE(nt_grad(w), FLOATS(4, 12), 0);
}

static void unsound_writes_are_refused(void) {
    nt_tensor *x = leaf(FLOATS(1, 2));
    nt_neg_(nt_select(x, 0, 0));
    CHECK_ERROR(NT_ERROR_RUNTIME, "a view of a leaf");
    nt_tensor *y = nt_exp(x), *loss = total(y);
    nt_fill_(nt_detach(y), 0);
    nt_backward(loss);
    CHECK_ERROR(NT_ERROR_RUNTIME, "modified by an inplace operation");
    loss = total(nt_exp(x));
    nt_backward(loss);
    nt_backward(loss);
    CHECK_ERROR(NT_ERROR_RUNTIME, "a second time");
}

static nt_tensor *doubled(void *calls, nt_tensor *gradient) {
    ++*(int *)calls;
    return nt_add(gradient, gradient);
}

static void hooks_see_the_whole_gradient_once(void) {
    int calls = 0;
    nt_tensor *x = leaf(FLOATS(1, 2)), *y = nt_neg(x);
    nt_hook_handle *handle = nt_register_hook(y, (nt_hook){doubled, NULL, &calls});
    nt_retain_grad(y);
    nt_backward(total(nt_add(y, y)));
    CHECK(calls == 1);
    CHECK_CLOSE(nt_grad(y), FLOATS(4, 4), 0);
    nt_remove_hook(handle);
    nt_backward(total(y));
    CHECK_CLOSE(nt_grad(x), FLOATS(-5, -5), 0);
}

static nt_tensor *applied(nt_primitive row, nt_tensor *const *operands) {
    return nt_pointwise(row, (nt_tensors){operands, nt_primitives[row].arity}, NULL);
}

/* Central differences of the row, or of its own gradient, by one operand. */
static nt_tensor *slope(nt_primitive row, nt_tensor *const *operands, int which, bool of_gradient) {
    nt_tensor *ends[2];
    for (int side = 0; side < 2; side++) {
        nt_tensor *moved[3] = {operands[0], operands[1], operands[2]};
        moved[which] = leaf(nt_add(nt_detach(operands[which]), nt_number(side ? 1e-6 : -1e-6)));
        ends[side] = applied(row, moved);
        if (of_gradient) ends[side] = gradient_of(ends[side], moved[which]);
    }
    return nt_div(nt_sub(ends[1], ends[0]), nt_number(2e-6));
}

static void every_row_has_the_gradients_of_its_formula(void) {
    for (nt_primitive row = 0; row < NT_PRIMITIVE_COUNT; row++) {
        const nt_primitive_info *info = &nt_primitives[row];
        if (info->takes > NT_TAKES_NUMERIC) continue;
        nt_tensor *first = row == NT_PRIMITIVE_acosh ? FLOATS(1.3F, 2.1F) : FLOATS(0.3F, 0.83F);
        nt_tensor *operands[3] = {first, FLOATS(0.55F, 0.4F), FLOATS(0.7F, 0.9F)};
        for (int i = 0; i < 3; i++) operands[i] = leaf(nt_cast(operands[i], NT_FLOAT64));
        for (int i = 0; i < info->arity; i++) {
            /* As in PyTorch, the bounds and thresholds of these two are constants. */
            if (i > 0 && (row == NT_PRIMITIVE_hardtanh || row == NT_PRIMITIVE_softplus)) continue;
            nt_tensor *once = gradient_of(applied(row, operands), operands[i]);
            nt_tensor *twice = nt_requires_grad(once) ? gradient_of(once, operands[i]) : NULL;
            if (!CHECK_CLOSE(once, slope(row, operands, i, false), 1e-6) ||
                !CHECK_CLOSE(twice ? twice : nt_zeros_like(once), slope(row, operands, i, true),
                             1e-5))
                printf("  in operand %d of %s\n", i, info->name);
        }
    }
}

static void a_formula_has_gradients(void) {
    nt_tensor *x = leaf(FLOATS(1, -2, 3)), *b = leaf(FLOATS(0.5F));
    nt_tensor *y = nt_evaluate("relu(x + b) * x - 2 ** 3", "x b", NT_LIST(x, b));
    CHECK_CLOSE(y, FLOATS(-6.5F, -8, 2.5F), 0);
    nt_backward(total(y));
    CHECK_CLOSE(nt_grad(x), FLOATS(2.5F, 0, 6.5F), 0);
    CHECK_CLOSE(nt_grad(b), FLOATS(4), 0);
    nt_evaluate("x + (b * )", "x b", NT_LIST(x, b));
    CHECK_ERROR(NT_ERROR_VALUE, "column 10");
}

static void a_fused_gradient_refuses_a_second_derivative(void) {
    nt_tensor *x = leaf(FLOATS(-1, -2, -4, -3));
    nt_tensor *label = nt_ones(NT_SHAPE(1, 1), (nt_options){.dtype = NT_INT64});
    nt_tensor *loss = nt_ctc_loss(nt_view(x, NT_SHAPE(2, 1, 2)), label, NT_INTS(2), NT_INTS(1), 0,
                                  NT_REDUCTION_MEAN, false);
    nt_backward(total(gradient_of(loss, x)));
    CHECK_ERROR(NT_ERROR_UNSUPPORTED, "cannot be differentiated again");
}

static void a_long_chain_needs_no_deep_stack(void) {
    nt_tensor *x = leaf(FLOATS(0)), *y = nt_retain(x);
    for (int i = 0; i < 100000; i++) {
        const nt_scope step = nt_scope_begin();
        nt_tensor *next = nt_retain(nt_neg(y));
        nt_release(y);
        y = next;
        nt_scope_end(step);
    }
    nt_backward(y);
    nt_release(y);
    CHECK_CLOSE(nt_grad(x), FLOATS(1), 0);
}

static void autocast_notices_a_changed_parameter(void) {
    nt_tensor *x = nt_view(FLOATS(1, 2), NT_SHAPE(1, 2));
    nt_tensor *weight = leaf(nt_ones(NT_SHAPE(1, 2), NT_DEFAULTS));
    const nt_autocast old = nt_autocast_set(NT_DEVICE_CPU, (nt_autocast){true, NT_BFLOAT16});
    CHECK(nt_dtype_of(nt_linear(x, weight, NULL)) == NT_BFLOAT16);
    nt_fill_(nt_untracked(weight), 2);
    nt_tensor *y = nt_linear(x, weight, NULL);
    nt_autocast_set(NT_DEVICE_CPU, old);
    CHECK(nt_item(y) == 6);
    nt_backward(y);
    CHECK(nt_dtype_of(nt_grad(weight)) == NT_FLOAT32);
    CHECK_CLOSE(nt_grad(weight), x, 0);
}

int main(void) {
    RUN(gradients_add_up);
    RUN(two_leaves_never_share_a_gradient);
    RUN(a_write_to_a_view_reaches_its_base_and_other_views);
    RUN(unsound_writes_are_refused);
    RUN(hooks_see_the_whole_gradient_once);
    RUN(every_row_has_the_gradients_of_its_formula);
    RUN(a_formula_has_gradients);
    RUN(a_fused_gradient_refuses_a_second_derivative);
    RUN(a_long_chain_needs_no_deep_stack);
    RUN(autocast_notices_a_changed_parameter);
    return finish();
}
