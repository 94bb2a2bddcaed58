/* Products that are made of nt_matmul and broadcasting. */

#include "ops/ops.h"

static bool have_ranks(const char *op, nt_tensor *a, int a_ndim, nt_tensor *b, int b_ndim) {
    if (!nt_inputs_ok(op, a, b)) return false;
    if (nt_ndim(a) == a_ndim && nt_ndim(b) == b_ndim) return true;
    return nt_fail(NT_ERROR_SHAPE, "%s: got %s and %s; pass %d and %d dimensions", op,
                   nt_shape_text(a).str, nt_shape_text(b).str, a_ndim, b_ndim);
}

/* Under autocast, in the wider dtype of the two and not in the lower one. */
static nt_tensor *matmul_as_given(nt_tensor *a, nt_tensor *b) {
    const nt_scope scope = nt_scope_begin();
    if (nt_autocast_widens(a, NT_AUTOCAST_FLOAT32) && nt_autocast_widens(b, NT_AUTOCAST_FLOAT32)) {
        const nt_dtype dtype = nt_promote_types(nt_dtype_of(a), nt_dtype_of(b));
        a = nt_cast(a, dtype), b = nt_cast(b, dtype);
    }
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    nt_tensor *product = nt_matmul(a, b);
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, product);
}

/* PyTorch's autocast lowers the product of a matrix and a vector only on a GPU. */
static bool lowers_vectors(const nt_tensor *x) { return nt_device_of(x).type != NT_DEVICE_CPU; }

nt_tensor *nt_dot(nt_tensor *a, nt_tensor *b) {
    return have_ranks("dot", a, 1, b, 1) ? matmul_as_given(a, b) : NULL;
}

nt_tensor *nt_mv(nt_tensor *matrix, nt_tensor *vector) {
    if (!have_ranks("mv", matrix, 2, vector, 1)) return NULL;
    return lowers_vectors(matrix) ? nt_matmul(matrix, vector) : matmul_as_given(matrix, vector);
}

nt_tensor *nt_mm(nt_tensor *a, nt_tensor *b) {
    return have_ranks("mm", a, 2, b, 2) ? nt_matmul(a, b) : NULL;
}

static bool are_equal_batches(const char *op, nt_tensor *a, nt_tensor *b) {
    if (!have_ranks(op, a, 3, b, 3)) return false;
    return nt_size(a, 0) == nt_size(b, 0) ||
           nt_fail(NT_ERROR_SHAPE, "%s: got %s and %s; pass equal batches, or use matmul", op,
                   nt_shape_text(a).str, nt_shape_text(b).str);
}

nt_tensor *nt_bmm(nt_tensor *a, nt_tensor *b) {
    return are_equal_batches("bmm", a, b) ? nt_matmul(a, b) : NULL;
}

/* beta * x + alpha * a * b, which has the broadcast shape of a and b, rounded once to `dtype`. */
static nt_tensor *add_scaled(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha,
                             nt_dtype dtype) {
    const bool whole = nt_kind_of(dtype) < NT_KIND_FLOAT;
    const nt_tensors operands = NT_LIST(nt_expand(x, nt_broadcast_shape(NT_LIST(a, b))), a, b,
                                        whole ? nt_integer((int64_t)beta) : nt_number(beta),
                                        whole ? nt_integer((int64_t)alpha) : nt_number(alpha));
    return nt_evaluate_as(nt_compute_dtype(nt_real_dtype(dtype)), dtype,
                          "(beta == 0 ? 0 : beta * x) + alpha * a * b", "x a b beta alpha",
                          operands);
}

nt_tensor *nt_add_product(nt_tensor *x, nt_tensor *product, double beta, double alpha) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, add_scaled(x, product, nt_integer(1), beta, alpha, nt_dtype_of(product)));
}

/* a and b are matrices, or equal batches of them. */
static nt_tensor *add_product(const char *op, nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta,
                              double alpha) {
    if (!nt_inputs_ok(op, x, a, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    x = nt_autocast_input(x, NT_AUTOCAST_LOWER);
    a = nt_autocast_input(a, NT_AUTOCAST_LOWER);
    b = nt_autocast_input(b, NT_AUTOCAST_LOWER);
    const bool is_bias = nt_ndim(b) == 2 && nt_ndim(x) == 1 && nt_size(x, 0) == nt_size(b, 1) &&
                         nt_dtype_of(x) == nt_dtype_of(a);
    if (is_bias && beta == 1 && alpha == 1 && nt_size(a, 1) == nt_size(b, 0))
        return nt_scope_end_keeping(scope, nt_linear(a, nt_transpose(b, 0, 1), x));
    return nt_scope_end_keeping(
        scope, add_scaled(x, nt_wide_matmul(a, b), nt_integer(1), beta, alpha, nt_dtype_of(a)));
}

nt_tensor *nt_addmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha) {
    return have_ranks("addmm", a, 2, b, 2) ? add_product("addmm", x, a, b, beta, alpha) : NULL;
}

nt_tensor *nt_baddbmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha) {
    return are_equal_batches("baddbmm", a, b) ? add_product("baddbmm", x, a, b, beta, alpha) : NULL;
}

nt_tensor *nt_addmv(nt_tensor *x, nt_tensor *matrix, nt_tensor *vector, double beta, double alpha) {
    if (!have_ranks("addmv", matrix, 2, vector, 1)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (!lowers_vectors(matrix) && nt_dtype_of(matrix) == NT_FLOAT32)
        return nt_scope_end_keeping(scope, nt_add_product(x, nt_mv(matrix, vector), beta, alpha));
    nt_tensor *column =
        add_product("addmv", nt_unsqueeze(x, -1), matrix, nt_unsqueeze(vector, 1), beta, alpha);
    return nt_scope_end_keeping(scope, nt_reshape_result(column, NT_SHAPE(nt_size(matrix, 0))));
}

nt_tensor *nt_addr(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha) {
    if (!nt_inputs_ok("addr", x) || !have_ranks("addr", a, 1, b, 1)) return NULL;
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, add_scaled(x, nt_unsqueeze(a, 1), b, beta, alpha, nt_result_type(NT_LIST(x, a, b))));
}

nt_tensor *nt_outer(nt_tensor *a, nt_tensor *b) {
    if (!have_ranks("outer", a, 1, b, 1)) return NULL;
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_mul(nt_unsqueeze(a, 1), b));
}

nt_tensor *nt_inner(nt_tensor *a, nt_tensor *b) {
    if (nt_ndim(a) == 0 || nt_ndim(b) == 0) return nt_mul(a, b);
    return nt_tensordot(a, b, NT_INTS(-1), NT_INTS(-1));
}

/* x as [kept, summed], where `dims` are the summed. Appends the kept sizes to `shape`. */
static nt_tensor *as_matrix(nt_tensor *x, nt_ints dims, int64_t *shape, int *ndim) {
    int64_t ends[NT_MAX_DIMS], rows = 1, columns = 1;
    for (int i = 0; i < dims.count; i++) ends[i] = i - dims.count;
    x = nt_movedims(x, dims, (nt_ints){ends, dims.count});
    for (int i = 0; i < nt_ndim(x); i++) {
        if (i < nt_ndim(x) - dims.count) rows *= shape[(*ndim)++] = nt_size(x, i);
        else columns *= nt_size(x, i);
    }
    return nt_reshape(x, NT_SHAPE(rows, columns));
}

nt_tensor *nt_tensordot(nt_tensor *a, nt_tensor *b, nt_ints a_dims, nt_ints b_dims) {
    if (!nt_inputs_ok("tensordot", a, b)) return NULL;
    bool fit =
        a_dims.count == b_dims.count && a_dims.count <= nt_ndim(a) && b_dims.count <= nt_ndim(b);
    for (int i = 0; fit && i < a_dims.count; i++)
        fit = nt_size(a, a_dims.items[i]) == nt_size(b, b_dims.items[i]);
    if (!fit)
        return nt_fail(NT_ERROR_SHAPE, "tensordot: dims %s of %s do not match dims %s of %s",
                       nt_ints_text(a_dims).str, nt_shape_text(a).str, nt_ints_text(b_dims).str,
                       nt_shape_text(b).str);
    const nt_scope scope = nt_scope_begin();
    int64_t shape[2 * NT_MAX_DIMS];
    int ndim = 0;
    nt_tensor *left = as_matrix(a, a_dims, shape, &ndim);
    nt_tensor *right = nt_transpose(as_matrix(b, b_dims, shape, &ndim), 0, 1);
    return nt_scope_end_keeping(scope, nt_reshape(nt_matmul(left, right), (nt_ints){shape, ndim}));
}

nt_tensor *nt_kron(nt_tensor *a, nt_tensor *b) {
    if (!nt_inputs_ok("kron", a, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int ndim = nt_ndim(a) > nt_ndim(b) ? nt_ndim(a) : nt_ndim(b);
    int64_t outer[2 * NT_MAX_DIMS], inner[2 * NT_MAX_DIMS], shape[NT_MAX_DIMS];
    for (int i = 0, at = 0; i < ndim; i++, at += 2) {
        outer[at] = ndim - i <= nt_ndim(a) ? nt_size(a, i - ndim) : 1;
        inner[at + 1] = ndim - i <= nt_ndim(b) ? nt_size(b, i - ndim) : 1;
        outer[at + 1] = inner[at] = 1;
        shape[i] = outer[at] * inner[at + 1];
    }
    nt_tensor *blocks = nt_mul(nt_reshape(a, (nt_ints){outer, 2 * ndim}),
                               nt_reshape(b, (nt_ints){inner, 2 * ndim}));
    return nt_scope_end_keeping(scope, nt_reshape(blocks, (nt_ints){shape, ndim}));
}

nt_tensor *nt_cross(nt_tensor *a, nt_tensor *b, int64_t dim) {
    if (!have_ranks("cross", a, nt_ndim(a), b, nt_ndim(a))) return NULL;
    nt_dim_index("cross", dim, nt_ndim(a));
    if (nt_size(a, dim) != 3 || nt_size(b, dim) != 3)
        return nt_fail(NT_ERROR_SHAPE, "cross: got %s and %s; dimension %lld must have size 3",
                       nt_shape_text(a).str, nt_shape_text(b).str, (long long)dim);
    const nt_scope scope = nt_scope_begin();
    const nt_ints back = NT_INTS(-1), along = NT_INTS(dim);
    nt_tensor *next_a = nt_roll(a, back, along), *next_b = nt_roll(b, back, along);
    nt_tensor *turned =
        nt_evaluate("a * next_b - next_a * b", "a b next_a next_b", NT_LIST(a, b, next_a, next_b));
    return nt_scope_end_keeping(scope, nt_roll(turned, back, along));
}

nt_tensor *nt_trace(nt_tensor *matrix) {
    if (nt_inputs_ok("trace", matrix) && nt_ndim(matrix) != 2)
        return nt_fail(NT_ERROR_SHAPE, "trace: got %s; pass a matrix", nt_shape_text(matrix).str);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, nt_sum(nt_diagonal(matrix, 0, 0, 1), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
}
