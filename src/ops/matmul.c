/* Matmul. */
#include "dispatch/attrs/matmul.h"
#include "ops/composite/complex.h"
#include "ops/ops.h"

enum { A, B, BIAS };

static bool infer(nt_invocation *call) {
    nt_layout shape = call->in.items[A]->layout;
    shape.shape[shape.ndim - 1] = nt_size(call->in.items[B], -1);
    return nt_layout_init(call->results, call->name, shape.dtype, nt_layout_shape(&shape));
}

static void gradient(nt_gradient *g);

const nt_op nt_op_matmul = {.name = "matmul",
                            .inputs = "a b bias?",
                            .outputs = "y",
                            .takes_prologue = true,
                            .takes_epilogue = true,
                            NT_ATTRS(nt_matmul_attrs, tf32),
                            .infer = infer,
                            .saves = nt_saves_other_factor,
                            .tangents = nt_tangents_of_product,
                            .batch = nt_batch_matmul,
                            .gradient = gradient,
                            .cost = nt_cost_of_matmul,
                            NT_KERNELS(matmul)};

static bool infer_wide(nt_invocation *call) {
    if (!infer(call)) return false;
    call->results->dtype = NT_FLOAT32;
    return true;
}

/* The same kernels, which store their float32 sums as they are. */
static const nt_op wide_matmul_op = {.name = "matmul",
                                     .inputs = "a b bias?",
                                     .outputs = "y",
                                     NT_ATTRS(nt_matmul_attrs, tf32),
                                     .infer = infer_wide,
                                     .saves = nt_saves_other_factor,
                                     .tangents = nt_tangents_of_product,
                                     .batch = nt_batch_matmul,
                                     .gradient = gradient,
                                     .cost = nt_cost_of_matmul,
                                     NT_KERNELS(matmul)};

static void decompose_sum(const nt_invocation *call) {
    nt_tensor *const *in = call->in.items;
    nt_tensor *sums =
        nt_add(nt_wide_matmul(in[A], in[B]), nt_wide_matmul(in[NT_MATMUL_C], in[NT_MATMUL_D]));
    nt_convert_into(call->out[0], in[BIAS] ? nt_add_(sums, in[BIAS]) : sums);
}

static void cost_of_sum(const nt_call *call, nt_cost *cost) {
    const int64_t depth = call->in[A].shape[1] + call->in[NT_MATMUL_C].shape[1];
    cost->flops = 2 * (double)nt_array_count(call->out) * (double)depth;
}

const nt_op nt_op_matmul_sum = {.name = "matmul_sum",
                                .inputs = "a b bias? c d",
                                .outputs = "y",
                                .takes_epilogue = true,
                                NT_ATTRS(nt_matmul_attrs, tf32),
                                .decompose = decompose_sum,
                                .cost = cost_of_sum,
                                NT_CUDA_KERNEL(matmul_sum)};

static nt_tensor *for_blas(nt_tensor *x) {
    return !x || nt_matrix_in(&x->layout).valid ? x : nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

/* Two matrices, or two batches of one size, of one dtype. */
static nt_tensor *product(nt_tensor *a, nt_tensor *b, nt_tensor *bias) {
    if (nt_failed()) return NULL;
    const nt_dtype dtype = a->layout.dtype;
    if (nt_size(a, -1) == 0) { /* a sum of nothing, which must still have gradients */
        nt_tensor *zeros =
            nt_sum(nt_mul(nt_unsqueeze(a, -1), nt_unsqueeze(b, -3)), NT_INTS(-2), false, dtype);
        return bias ? nt_add(zeros, bias) : zeros;
    }
    if (!nt_dtype_is_float(dtype) && dtype != NT_INT64)
        return nt_cast(product(nt_cast(a, NT_INT64), nt_cast(b, NT_INT64),
                               bias ? nt_cast(bias, NT_INT64) : NULL),
                       dtype);
    const nt_matmul_attrs attrs = {.tf32 = dtype == NT_FLOAT32 && nt_flag_get(NT_FLAG_MATMUL_TF32)};
    return nt_apply_one(&nt_op_matmul, &attrs,
                        NT_LIST(for_blas(a), for_blas(b), bias ? nt_contiguous(bias) : NULL));
}

/* left * right, laid out as the operand was, so that a weight's gradient needs no copy. */
static nt_tensor *product_like(const nt_port *operand, nt_tensor *left, nt_tensor *right) {
    nt_fold_shared_levels(operand, &left, -1, &right, -2);
    if (!nt_matrix_in(&operand->layout).transposed) return product(left, right, NULL);
    return nt_transposed(product(nt_transposed(right), nt_transposed(left), NULL));
}

static void gradient(nt_gradient *g) {
    nt_tensor *dy = for_blas(nt_cast(g->output_gradients[0], g->in_ports[A].layout.dtype));
    if (g->needed[A])
        g->input_gradients[A] = product_like(&g->in_ports[A], dy, nt_transposed(g->in[B]));
    if (g->needed[B])
        g->input_gradients[B] = product_like(&g->in_ports[B], nt_transposed(g->in[A]), dy);
    g->input_gradients[BIAS] = dy;
}

static bool dtypes_ok(const char *op, const nt_tensor *a, const nt_tensor *b) {
    if (nt_failed() || !nt_check_real(op, a) ||
        !nt_check_same_dtype(op, "a first operand", a, "a second", b))
        return false;
    if (a->layout.dtype == NT_BOOL ||
        (!nt_dtype_is_float(a->layout.dtype) && nt_device_of(a).type == NT_DEVICE_CUDA))
        return nt_fail(NT_ERROR_UNSUPPORTED,
                       "%s: got %s on %s; convert it to a floating point dtype", op,
                       nt_dtype_name(a->layout.dtype), nt_device_text(nt_device_of(a)).str);
    return true;
}

/* x [..., k] times matrix [k, n], as one matmul over all the rows of x. */
static nt_tensor *times_matrix(nt_tensor *x, nt_tensor *matrix, nt_tensor *bias) {
    if (nt_failed()) return NULL;
    if (x->layout.ndim == 2) return product(x, matrix, bias);
    nt_layout shape = x->layout;
    shape.shape[shape.ndim - 1] = 1;
    nt_tensor *rows = nt_reshape(x, NT_SHAPE(nt_layout_count(&shape), nt_size(x, -1)));
    shape.shape[shape.ndim - 1] = nt_size(matrix, 1);
    return nt_reshape_result(product(rows, matrix, bias), nt_layout_shape(&shape));
}

static nt_tensor *as_batch(nt_tensor *x, nt_layout batch) {
    const int64_t count = nt_layout_count(&batch), rows = nt_size(x, -2), columns = nt_size(x, -1);
    batch.shape[batch.ndim++] = rows;
    batch.shape[batch.ndim++] = columns;
    if (!nt_same_ints(nt_shape(x), nt_layout_shape(&batch)))
        x = nt_expand(x, nt_layout_shape(&batch));
    return batch.ndim == 3 ? x : nt_reshape(x, NT_SHAPE(count, rows, columns));
}

/* Both have at least two dimensions. */
static nt_tensor *batched(nt_tensor *a, nt_tensor *b) {
    if (nt_failed()) return NULL;
    if (b->layout.ndim == 2) return times_matrix(a, b, NULL);
    nt_layout shape = a->layout;
    shape.ndim -= 2;
    if (!nt_layout_broadcast(&shape, (nt_ints){b->layout.shape, b->layout.ndim - 2}))
        return nt_fail(NT_ERROR_SHAPE,
                       "matmul: got %s and %s, whose batch dimensions do not broadcast",
                       nt_shape_text(a).str, nt_shape_text(b).str);
    nt_tensor *result = product(as_batch(a, shape), as_batch(b, shape), NULL);
    shape.shape[shape.ndim++] = nt_size(a, -2);
    shape.shape[shape.ndim++] = nt_size(b, -1);
    return nt_reshape_result(result, nt_layout_shape(&shape));
}

nt_tensor *nt_matmul(nt_tensor *a, nt_tensor *b) {
    if (!nt_inputs_ok("matmul", a, b)) return NULL;
    if (nt_is_complex(a) && a->layout.dtype == b->layout.dtype) return nt_complex_matmul(a, b);
    const bool a_is_vector = a->layout.ndim == 1, b_is_vector = b->layout.ndim == 1;
    if (!a->layout.ndim || !b->layout.ndim || nt_size(a, -1) != nt_size(b, b_is_vector ? 0 : -2))
        return nt_fail(NT_ERROR_SHAPE,
                       "matmul: shapes %s and %s cannot be multiplied; pass [..., m, k] and [..., "
                       "k, n], with the same k",
                       nt_shape_text(a).str, nt_shape_text(b).str);
    const nt_scope scope = nt_scope_begin();
    a = nt_autocast_input(a, NT_AUTOCAST_LOWER);
    b = nt_autocast_input(b, NT_AUTOCAST_LOWER);
    nt_tensor *result = dtypes_ok("matmul", a, b) ? batched(a_is_vector ? nt_unsqueeze(a, 0) : a,
                                                            b_is_vector ? nt_unsqueeze(b, 1) : b)
                                                  : NULL;
    if (result && (a_is_vector || b_is_vector)) {
        nt_layout shape = result->layout;
        if (a_is_vector) nt_layout_remove_dim(&shape, shape.ndim - 2);
        if (b_is_vector) nt_layout_remove_dim(&shape, shape.ndim - 1);
        result = nt_reshape_result(result, nt_layout_shape(&shape));
    }
    return nt_scope_end_keeping(scope, result);
}

nt_tensor *nt_wide_matmul(nt_tensor *a, nt_tensor *b) {
    if (!nt_dtype_is_half(nt_dtype_of(a)) || nt_dtype_of(a) != nt_dtype_of(b) ||
        nt_size(a, -1) != nt_size(b, -2) || nt_size(a, -1) == 0)
        return nt_matmul(a, b);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_apply_one(&wide_matmul_op, &(nt_matmul_attrs){0},
                                                    NT_LIST(for_blas(a), for_blas(b), NULL)));
}

nt_tensor *nt_linear(nt_tensor *x, nt_tensor *weight, nt_tensor *bias) {
    if (!nt_inputs_ok("linear", x, weight)) return NULL;
    if (nt_ndim(x) < 1 || nt_ndim(weight) < 1 || nt_ndim(weight) > 2 ||
        nt_size(x, -1) != nt_size(weight, -1))
        return nt_fail(NT_ERROR_SHAPE,
                       "linear: got x %s and weight %s, which cannot be multiplied; pass x as "
                       "[..., in] and weight as [out, in], with the same 'in'",
                       nt_shape_text(x).str, nt_shape_text(weight).str);
    const nt_scope scope = nt_scope_begin();
    const bool is_matrix = weight->layout.ndim == 2 && !nt_is_complex(x);
    const bool fused = is_matrix && nt_ndim(bias) == 1 && nt_size(bias, 0) == nt_size(weight, 0);
    x = nt_autocast_input(x, NT_AUTOCAST_LOWER);
    weight = nt_autocast_input(weight, NT_AUTOCAST_LOWER);
    bias = nt_autocast_input(bias, NT_AUTOCAST_LOWER);
    if (nt_check_same_dtype("linear", "x", x, "weight", weight) &&
        nt_check_same_dtype("linear", "x", x, "bias", bias) && !nt_is_complex(x))
        dtypes_ok("linear", x, weight);
    nt_tensor *y = is_matrix ? times_matrix(x, nt_transposed(weight), fused ? bias : NULL)
                             : nt_matmul(x, nt_ndim(weight) == 2 ? nt_transposed(weight) : weight);
    return nt_scope_end_keeping(scope, bias && !fused ? nt_add_(y, bias) : y);
}
