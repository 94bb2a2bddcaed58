/* The matmuls of a mixture of experts: one for each group, over a dimension that offsets cut. */
#include "dispatch/attrs/matmul.h"
#include "ops/ops.h"

/* The size of each group, and last that of what follows them all. */
static nt_ints group_sizes(nt_tensor *ends, int64_t total) {
    const int count = (int)nt_numel(ends);
    int64_t *sizes = nt_scope_alloc((size_t)count + 1, sizeof *sizes);
    if (!sizes) return NT_NO_INTS;
    /* Without values, any cut gives the same shapes and the same amount of work. */
    if (nt_device_of(ends).type == NT_DEVICE_META)
        for (int i = 0; i < count; i++) sizes[i] = total;
    else nt_read(nt_cast(ends, NT_INT64), sizes, (size_t)count * sizeof *sizes);
    sizes[count] = total;
    for (int i = count; i >= 0; i--) {
        sizes[i] -= i ? sizes[i - 1] : 0;
        if (sizes[i] < 0) nt_fail(NT_ERROR_RUNTIME, NT_BAD_GROUP_ENDS);
    }
    return (nt_ints){sizes, count + 1};
}

static bool operands_ok(nt_tensor *a, nt_tensor *b, nt_tensor *ends, nt_tensor *bias) {
    const int a_rank = nt_ndim(a), b_rank = nt_ndim(b);
    if (a_rank < 2 || a_rank > 3 || b_rank < 2 || b_rank > 3 || nt_size(a, -1) != nt_size(b, -2))
        return nt_fail(NT_ERROR_SHAPE,
                       "grouped_mm: got mat_a %s and mat_b %s; pass [groups, m, k] or [m, k], and "
                       "[groups, k, n] or [k, n]",
                       nt_shape_text(a).str, nt_shape_text(b).str);
    if ((a_rank + b_rank < 6) != (ends != NULL))
        return nt_fail(NT_ERROR_RUNTIME,
                       "grouped_mm: pass offs if, and only if, an operand is 2-d");
    if (ends && (nt_ndim(ends) != 1 || nt_numel(ends) == 0 || nt_numel(ends) >= INT32_MAX ||
                 (nt_dtype_of(ends) != NT_INT32 && nt_dtype_of(ends) != NT_INT64)))
        return nt_fail(NT_ERROR_RUNTIME, "grouped_mm: offs must be an int32 vector, not empty");
    const int64_t groups = ends ? nt_numel(ends) : nt_size(a, 0);
    if ((a_rank == 3 && nt_size(a, 0) != groups) || (b_rank == 3 && nt_size(b, 0) != groups))
        return nt_fail(NT_ERROR_SHAPE, "grouped_mm: got mat_a %s and mat_b %s for %lld groups",
                       nt_shape_text(a).str, nt_shape_text(b).str, (long long)groups);
    if (bias && (b_rank != 3 || nt_ndim(bias) != 2 || nt_size(bias, 0) != groups ||
                 nt_size(bias, 1) != nt_size(b, 2)))
        return nt_fail(NT_ERROR_SHAPE,
                       "grouped_mm: got bias %s; pass [groups, n], with mat_b as [groups, k, n]",
                       nt_shape_text(bias).str);
    return true;
}

/* It reads the ends on the host. */
static nt_tensor *one_by_one(nt_tensor *a, nt_tensor *b, nt_tensor *ends, nt_tensor *bias) {
    const bool cuts_a = nt_ndim(a) == 2, cuts_b = nt_ndim(b) == 2, cuts_k = cuts_a && cuts_b;
    const nt_ints sizes = group_sizes(ends, cuts_b ? nt_size(b, !cuts_k) : nt_size(a, 0));
    const nt_tensors lefts = cuts_a ? nt_split_with_sizes(a, sizes, cuts_k) : nt_unbind(a, 0);
    const nt_tensors rights = cuts_b ? nt_split_with_sizes(b, sizes, !cuts_k) : nt_unbind(b, 0);
    const nt_tensors biases = bias ? nt_unbind(bias, 0) : NT_NO_TENSORS;
    nt_tensor **parts = nt_scope_alloc((size_t)sizes.count, sizeof(nt_tensor *));
    if (nt_failed()) return NULL;
    const int groups = sizes.count - 1;
    for (int i = 0; i < groups; i++) {
        parts[i] = nt_matmul(lefts.items[i], rights.items[i]);
        if (bias) parts[i] = nt_add(parts[i], biases.items[i]);
    }
    if (cuts_k) return nt_stack((nt_tensors){parts, groups}, 0);
    const int64_t rest = sizes.items[groups];
    parts[groups] = nt_zeros(cuts_a ? NT_SHAPE(rest, nt_size(b, 2)) : NT_SHAPE(nt_size(a, 1), rest),
                             nt_options_of(a));
    return nt_cat((nt_tensors){parts, groups + 1}, cuts_b);
}

static bool infer(nt_invocation *call) {
    const nt_tensor *a = call->in.items[NT_MATMUL_A], *b = call->in.items[NT_MATMUL_B];
    const int64_t shape[] = {nt_numel(call->in.items[NT_MATMUL_ENDS]), nt_size(a, 0),
                             nt_size(b, -1)};
    const int skipped = nt_ndim(b) == 3;
    return nt_layout_init(call->results, call->name, nt_dtype_of(a),
                          (nt_ints){shape + skipped, 3 - skipped});
}

/* Laid out as the operand was, so that a weight's gradient needs no copy. */
static nt_tensor *product_like(const nt_port *operand, nt_tensor *left, nt_tensor *right,
                               nt_tensor *ends) {
    if (!nt_matrix_in(&operand->layout).transposed)
        return nt_grouped_mm(left, right, ends, NULL, NT_DTYPE_DEFAULT);
    return nt_transposed(
        nt_grouped_mm(nt_transposed(right), nt_transposed(left), ends, NULL, NT_DTYPE_DEFAULT));
}

static void gradient(nt_gradient *g) {
    enum { A = NT_MATMUL_A, B = NT_MATMUL_B };
    nt_tensor *dy = g->output_gradients[0], *ends = g->in[NT_MATMUL_ENDS];
    if (g->needed[A])
        g->input_gradients[A] = product_like(&g->in_ports[A], dy, nt_transposed(g->in[B]), ends);
    if (g->needed[B])
        g->input_gradients[B] = product_like(&g->in_ports[B], nt_transposed(g->in[A]), dy, ends);
}

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    return (nt_operand_set){.in = nt_saves_other_factor(attrs, needed).in | NT_BIT(NT_MATMUL_ENDS)};
}

const nt_op nt_op_grouped_matmul = {.name = "grouped_mm",
                                    .inputs = "a b bias? ends",
                                    .outputs = "y",
                                    NT_ATTRS(nt_matmul_attrs, tf32),
                                    .checks_values = true,
                                    .infer = infer,
                                    .saves = saves,
                                    .gradient = gradient,
                                    .cost = nt_cost_of_matmul,
                                    NT_CUDA_KERNEL(grouped_matmul)};

/* x, or a copy, whose matrices BLAS could take. With `by_rows` their rows are contiguous. */
static nt_tensor *laid_out(nt_tensor *x, bool by_rows) {
    if (!x) return NULL;
    const nt_matrix form = nt_matrix_in(&x->layout);
    return form.valid && !(by_rows && form.transposed) ? x : nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

static bool suits_kernel(const nt_tensor *a, const nt_tensor *b) {
    const nt_dtype dtype = nt_dtype_of(a);
    const int64_t m = nt_size(a, 0), k = nt_size(a, 1), n = nt_size(b, -1);
    return nt_device_of(a).type == NT_DEVICE_CUDA && nt_dtype_is_float(dtype) &&
           !nt_dtype_is_float8(dtype) && dtype == nt_dtype_of(b) &&
           nt_min64(nt_min64(m, k), n) > 1 && nt_max64(m, k) <= NT_MOST_GROUPED_LINES &&
           n * (int64_t)nt_dtype_size(dtype) % 16 == 0;
}

static nt_tensor *multiply_groups(nt_tensor *a, nt_tensor *b, nt_tensor *ends, nt_tensor *bias) {
    if (nt_failed()) return NULL;
    if (nt_ndim(a) == 3 && nt_device_of(a).type == NT_DEVICE_CUDA)
        return nt_contiguous(
            nt_transposed(multiply_groups(nt_transposed(b), nt_transposed(a), ends, NULL)));
    if (bias || nt_ndim(a) == 3 || !suits_kernel(a, b)) return one_by_one(a, b, ends, bias);
    const bool cuts_k = nt_ndim(b) == 2;
    const nt_matmul_attrs attrs = {.tf32 = nt_dtype_of(a) == NT_FLOAT32 &&
                                           nt_flag_get(NT_FLAG_MATMUL_TF32)};
    ends = nt_to(ends, (nt_options){.device = nt_device_of(a)}, NT_CONTIGUOUS_FORMAT, false);
    return nt_apply_one(
        &nt_op_grouped_matmul, &attrs,
        NT_LIST(cuts_k ? nt_transposed(laid_out(nt_transposed(a), true)) : laid_out(a, false),
                laid_out(b, cuts_k), NULL, nt_contiguous(ends)));
}

nt_tensor *nt_grouped_mm(nt_tensor *a, nt_tensor *b, nt_tensor *ends, nt_tensor *bias,
                         nt_dtype dtype) {
    if (!nt_inputs_ok("grouped_mm", a, b) || !operands_ok(a, b, ends, bias)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(!nt_thread_modes.no_grad);
    if (!dtype) dtype = nt_dtype_of(a);
    if (nt_dtype_size(dtype) > nt_dtype_size(nt_dtype_of(a)))
        a = nt_cast(a, dtype), b = nt_cast(b, dtype);
    nt_tensor *result = ends ? multiply_groups(a, b, ends, bias) : nt_matmul(a, b);
    if (bias && !ends) result = nt_add(result, nt_unsqueeze(bias, 1));
    result = nt_cast(result, dtype);
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, result);
}
