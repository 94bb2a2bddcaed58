#include "ops/linalg/matrices.h"

#include <stdatomic.h>

const nt_op nt_op_factor = {.name = "factor",
                            .inputs = "a",
                            .outputs = "a status values? left? right?",
                            NT_ATTRS(nt_dense_attrs, kind, has_vectors),
                            .batch = nt_batch_leading,
                            NT_KERNELS(factor)};

const nt_op nt_op_substitute = {.name = "substitute",
                                .inputs = "b a pivots?",
                                .outputs = "b",
                                NT_ATTRS(nt_dense_attrs, kind, unit_diagonal),
                                .batch = nt_batch_leading,
                                NT_KERNELS(substitute)};

bool nt_check_matrices(const char *op, nt_tensor *x, bool square) {
    if (!nt_inputs_ok(op, x)) return false;
    if (nt_ndim(x) < 2 || (square && nt_size(x, -1) != nt_size(x, -2)))
        return nt_fail(NT_ERROR_SHAPE, "%s: got %s; pass %smatrices", op, nt_shape_text(x).str,
                       square ? "square " : "");
    if (nt_real_dtype_of(x) != NT_FLOAT32 && nt_real_dtype_of(x) != NT_FLOAT64)
        return nt_fail(NT_ERROR_DTYPE, "%s: got %s; pass float32, float64 or a complex dtype", op,
                       nt_dtype_name(nt_dtype_of(x)));
    return true;
}

static nt_layout batch_of(const nt_tensor *like, nt_dtype dtype, nt_ints tail) {
    nt_layout layout = {0};
    if (nt_failed()) return layout;
    int64_t shape[NT_MAX_DIMS];
    const int ndim = nt_ndim(like) - 2;
    for (int d = 0; d < ndim + tail.count; d++)
        shape[d] = d < ndim ? nt_size(like, d) : tail.items[d - ndim];
    nt_layout_init(&layout, "linalg", dtype, (nt_ints){shape, ndim + tail.count});
    return layout;
}

nt_layout nt_matrices_like(const nt_tensor *like, int64_t rows, int64_t columns) {
    nt_layout layout = batch_of(like, nt_dtype_of(like), NT_INTS(rows, columns));
    if (nt_failed()) return layout;
    layout.strides[layout.ndim - 2] = 1;
    layout.strides[layout.ndim - 1] = nt_max64(rows, 1);
    return layout;
}

nt_layout nt_vectors_like(const nt_tensor *like, nt_dtype dtype, int64_t length) {
    return batch_of(like, dtype, NT_INTS(length));
}

nt_layout nt_scalars_like(const nt_tensor *like, nt_dtype dtype) {
    return batch_of(like, dtype, NT_NO_INTS);
}

nt_tensor *nt_empty_beside(const nt_tensor *like, nt_layout layout) {
    return nt_failed() ? NULL : nt_tensor_new(&layout, nt_device_of(like));
}

nt_tensor *nt_matrices_copy(nt_tensor *x) {
    return nt_copy_(nt_empty_beside(x, nt_matrices_like(x, nt_size(x, -2), nt_size(x, -1))), x,
                    false);
}

nt_tensors nt_apply_to_matrices(const nt_op *op, const void *attrs, nt_tensors in,
                                nt_layout *results, int count) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *out[3] = {0};
    nt_apply((nt_invocation){
        .op = op, .attrs = attrs, .in = in, .out = out, .out_count = count, .results = results});
    return nt_scope_end_keeping_all(scope, (nt_tensors){out, count});
}

/* Complex matrices have only the host's LAPACK, in complex128. */
static bool must_move(const nt_tensor *a) {
    const nt_device_type type = nt_device_of(a).type;
    return nt_is_complex(a) && type != NT_DEVICE_META &&
           (type != NT_DEVICE_CPU || nt_dtype_of(a) != NT_COMPLEX128);
}

/* An unset twin of an operand of a job on the matrices `a`. */
static nt_tensor *host_twin(const nt_tensor *x, const nt_tensor *a) {
    const bool widens = nt_is_complex(a) && nt_dtype_of(x) != NT_INT32;
    const nt_options options = {nt_promote_types(nt_dtype_of(x), widens ? NT_FLOAT64 : NT_BOOL),
                                NT_CPU};
    return x ? nt_empty_strided(nt_shape(x), nt_strides(x), options) : NULL;
}

static bool needs_host(nt_dense_attrs attrs, nt_tensor *const *operands) {
    const nt_tensor *a = operands[NT_FACTOR_A], *left = operands[NT_FACTOR_LEFT];
    const nt_dense_job job = {.kind = attrs.kind,
                              .batch = nt_numel(operands[NT_FACTOR_STATUS]),
                              .rows = nt_size(a, -2),
                              .columns = nt_size(a, -1),
                              .width = left ? nt_size(left, -1) : 0};
    return must_move(a) || (nt_device_of(a).type == NT_DEVICE_CUDA && !nt_cuda_can_factor(&job));
}

static void factor_on_host(const char *op, nt_dense_attrs attrs, nt_tensor *const *operands) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (!nt_is_complex(operands[NT_FACTOR_A]) && !atomic_flag_test_and_set(&has_warned))
        nt_warn("A large matrix on the GPU is factorised on the host, because cuSOLVER is not "
                "available for it. `novatorch doctor` says how to install it");
    nt_tensor *moved[NT_FACTOR_OUTPUTS] = {0};
    for (int i = 0; i < NT_FACTOR_OUTPUTS; i++)
        moved[i] = host_twin(operands[i], operands[NT_FACTOR_A]);
    nt_copy_(moved[NT_FACTOR_A], operands[NT_FACTOR_A], false);
    nt_factor_(op, attrs, moved);
    for (int i = 0; i < NT_FACTOR_OUTPUTS; i++)
        if (operands[i]) nt_copy_(operands[i], moved[i], false);
}

nt_tensor *nt_factor_(const char *op, nt_dense_attrs attrs,
                      nt_tensor *operands[NT_FACTOR_OUTPUTS]) {
    nt_tensor *a = operands[NT_FACTOR_A];
    if (!operands[NT_FACTOR_STATUS])
        operands[NT_FACTOR_STATUS] = nt_empty_beside(a, nt_scalars_like(a, NT_INT32));
    if (nt_failed()) return NULL;
    nt_layout absent[NT_FACTOR_OUTPUTS] = {0};
    if (needs_host(attrs, operands)) factor_on_host(op, attrs, operands);
    else
        nt_apply((nt_invocation){.op = &nt_op_factor,
                                 .name = op,
                                 .attrs = &attrs,
                                 .in = NT_LIST(a),
                                 .out = operands,
                                 .out_count = NT_FACTOR_OUTPUTS,
                                 .results = absent});
    for (int i = 0; i < NT_FACTOR_OUTPUTS; i++)
        if (operands[i]) nt_unwritten(operands[i]);
    return operands[NT_FACTOR_STATUS];
}

void nt_substitute_(const char *op, nt_dense_attrs attrs, nt_tensor *b, nt_tensor *a,
                    nt_tensor *pivots) {
    if (nt_failed() || nt_numel(b) == 0) return;
    if (must_move(b)) {
        nt_tensor *moved = nt_copy_(host_twin(b, a), b, false);
        nt_substitute_(op, attrs, moved, nt_to(a, nt_options_of(moved), NT_PRESERVE_FORMAT, false),
                       pivots ? nt_copy_(host_twin(pivots, a), pivots, false) : NULL);
        nt_unwritten(nt_copy_(b, moved, false));
        return;
    }
    const int64_t n = nt_size(a, -1);
    nt_tensor *sides = b;
    if (nt_numel(a) == n * n) { /* the columns of all of b then belong to one system */
        sides = nt_transposed(nt_view(nt_transposed(b), NT_SHAPE(-1, n)));
        a = nt_view(a, NT_SHAPE(n, n));
    }
    const nt_layout shape = nt_matrices_like(sides, n, n),
                    lists = nt_vectors_like(sides, NT_INT32, n);
    a = nt_transposed(nt_contiguous(nt_transposed(nt_expand(a, nt_layout_shape(&shape)))));
    if (pivots && sides == b) pivots = nt_expand(pivots, nt_layout_shape(&lists));
    nt_apply((nt_invocation){.op = &nt_op_substitute,
                             .name = op,
                             .attrs = &attrs,
                             .in = NT_LIST(sides, a, pivots ? nt_contiguous(pivots) : NULL),
                             .out = &sides,
                             .out_count = 1});
    nt_unwritten(b);
}

int64_t nt_first_failure(nt_tensor *status) {
    status = nt_all_samples(status);
    if (nt_numel(status) == 0) return -1;
    if (nt_numel(status) == 1) return nt_item_integer(status) ? 0 : -1;
    if (!nt_item_integer(nt_any(status, NT_NO_INTS, false))) return -1;
    return nt_item_integer(
        nt_argmax(nt_sign(nt_abs(nt_cast(status, NT_INT32))), NT_NO_INTS, false));
}

nt_tensor *nt_exact_matmul(nt_tensor *a, nt_tensor *b) {
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    nt_tensor *product = nt_matmul(a, b);
    nt_thread_modes = modes;
    return product;
}
