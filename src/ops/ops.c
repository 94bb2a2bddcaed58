/* Checks and small steps that many ops share. */
#include "ops/ops.h"

void nt_ops_register(void) {
    nt_hooks.autocast = nt_autocast_input;
    nt_hooks.run_batched = nt_run_batched;
}

bool nt_check_float(const char *op, const char *argument, const nt_tensor *x) {
    return nt_dtype_is_float(nt_dtype_of(x)) ||
           nt_fail(NT_ERROR_DTYPE, "%s: got %s of %s; convert it to a floating point dtype", op,
                   argument, nt_dtype_name(nt_dtype_of(x)));
}

bool nt_check_mean_dtype(const char *op, nt_dtype asked) {
    return asked == NT_DTYPE_DEFAULT || nt_kind_of(asked) >= NT_KIND_FLOAT ||
           nt_fail(NT_ERROR_DTYPE, "%s: got dtype=%s; pass a floating point dtype", op,
                   nt_dtype_name(asked));
}

bool nt_check_real(const char *op, const nt_tensor *x) {
    return !nt_is_complex(x) ||
           nt_fail(NT_ERROR_UNSUPPORTED, "%s: got a complex tensor; work on its view_as_real", op);
}

bool nt_check_same_dtype(const char *op, const char *a_name, const nt_tensor *a, const char *b_name,
                         const nt_tensor *b) {
    return !b || nt_dtype_of(a) == nt_dtype_of(b) ||
           nt_fail(NT_ERROR_DTYPE, "%s: got %s of %s and %s of %s; they must have the same dtype",
                   op, a_name, nt_dtype_name(nt_dtype_of(a)), b_name,
                   nt_dtype_name(nt_dtype_of(b)));
}

nt_tensor *nt_unaliased(nt_tensor *x, const nt_tensor *out) {
    const nt_overlap overlap = x == out ? NT_COINCIDES : nt_overlap_of(x, out);
    return overlap == NT_APART || overlap == NT_COINCIDES ? x : nt_clone(x, NT_PRESERVE_FORMAT);
}

nt_tensor *nt_unwritten(nt_tensor *x) {
    if (x) x->version->count = 0;
    return x;
}

nt_ranked nt_scope_end_keeping_ranked(nt_scope scope, nt_tensor *values, nt_tensor *indices) {
    const nt_tensors kept = nt_scope_end_keeping_all(scope, NT_LIST(values, indices));
    return kept.count ? (nt_ranked){kept.items[0], kept.items[1]} : (nt_ranked){0};
}

nt_tensor *nt_apply_as(const nt_op *op, const void *attrs, nt_tensors in, nt_layout *result) {
    nt_tensor *out = NULL;
    const nt_invocation call = {
        .op = op, .attrs = attrs, .in = in, .out = &out, .out_count = 1, .results = result};
    return nt_apply(call) ? out : NULL;
}

nt_tensor *nt_zeros_for(const nt_port *port) {
    nt_layout layout;
    if (!nt_layout_like(&layout, "zeros", &port->layout, port->layout.dtype, NT_PRESERVE_FORMAT))
        return NULL;
    return nt_fill_(nt_tensor_new(&layout, port->device), 0);
}

void nt_pass_gradient(nt_gradient *g) { g->input_gradients[0] = g->output_gradients[0]; }

nt_operand_set nt_saves_other_factor(const void *attrs, uint32_t needed) {
    (void)attrs;
    return (nt_operand_set){.in = (needed & NT_BIT(0) ? NT_BIT(1) : 0) |
                                  (needed & NT_BIT(1) ? NT_BIT(0) : 0)};
}

bool nt_infer_like_first(nt_invocation *call) {
    const nt_layout *x = &call->in.items[0]->layout;
    return nt_layout_init(call->results, call->name, x->dtype, nt_layout_shape(x));
}
