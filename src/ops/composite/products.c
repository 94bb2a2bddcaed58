/* Products that are made of nt_matmul and broadcasting. */
#include "novatorch/products.h"

#include "ops/ops.h"

/* PyTorch's bound: above it, distances come from a product, which is faster but less exact. */
enum { MOST_ROWS_BY_DIFFERENCES = 25 };

static bool have_ranks(const char *op, nt_tensor *a, int a_ndim, nt_tensor *b, int b_ndim) {
    if (!nt_inputs_ok(op, a, b)) return false;
    if (nt_ndim(a) == a_ndim && nt_ndim(b) == b_ndim) return true;
    return nt_fail(NT_ERROR_SHAPE, "%s: got %s and %s; pass %d and %d dimensions", op,
                   nt_shape_text(a).str, nt_shape_text(b).str, a_ndim, b_ndim);
}

nt_tensor *nt_dot(nt_tensor *a, nt_tensor *b) {
    return have_ranks("dot", a, 1, b, 1) ? nt_matmul(a, b) : NULL;
}

nt_tensor *nt_mv(nt_tensor *matrix, nt_tensor *vector) {
    return have_ranks("mv", matrix, 2, vector, 1) ? nt_matmul(matrix, vector) : NULL;
}

nt_tensor *nt_mm(nt_tensor *a, nt_tensor *b) {
    return have_ranks("mm", a, 2, b, 2) ? nt_matmul(a, b) : NULL;
}

nt_tensor *nt_bmm(nt_tensor *a, nt_tensor *b) {
    if (!have_ranks("bmm", a, 3, b, 3)) return NULL;
    if (nt_size(a, 0) == nt_size(b, 0)) return nt_matmul(a, b);
    return nt_fail(NT_ERROR_SHAPE, "bmm: got %s and %s; pass equal batches, or use matmul",
                   nt_shape_text(a).str, nt_shape_text(b).str);
}

nt_tensor *nt_add_product(nt_tensor *x, nt_tensor *product, double beta, double alpha) {
    if (!nt_inputs_ok("addmm", x, product)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const bool whole = !nt_dtype_is_float(nt_dtype_of(product));
    const nt_tensors operands =
        NT_LIST(nt_expand(nt_cast(x, nt_dtype_of(product)), nt_shape(product)), product,
                whole ? nt_integer((int64_t)beta) : nt_number(beta),
                whole ? nt_integer((int64_t)alpha) : nt_number(alpha));
    return nt_scope_end_keeping(scope, nt_evaluate("(beta == 0 ? 0 : beta * x) + alpha * product",
                                                   "x product beta alpha", operands));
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
    nt_tensor *turned =
        nt_sub(nt_mul(a, nt_roll(b, back, along)), nt_mul(nt_roll(a, back, along), b));
    return nt_scope_end_keeping(scope, nt_roll(turned, back, along));
}

nt_tensor *nt_trace(nt_tensor *matrix) {
    if (nt_inputs_ok("trace", matrix) && nt_ndim(matrix) != 2)
        return nt_fail(NT_ERROR_SHAPE, "trace: got %s; pass a matrix", nt_shape_text(matrix).str);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, nt_sum(nt_diagonal(matrix, 0, 0, 1), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
}

static nt_tensor *euclidean_by_product(nt_tensor *a, nt_tensor *b) {
    /* A narrow product would cancel badly. */
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    b = nt_transpose(b, -2, -1);
    const nt_tensors terms =
        NT_LIST(nt_sum(nt_square(a), NT_INTS(-1), true, NT_DTYPE_DEFAULT),
                nt_sum(nt_square(b), NT_INTS(-2), true, NT_DTYPE_DEFAULT), nt_matmul(a, b));
    nt_thread_modes = modes;
    return nt_evaluate("sqrt(clamp_min(aa + bb - 2 * ab, 1e-30))", "aa bb ab", terms);
}

nt_tensor *nt_cdist(nt_tensor *a, nt_tensor *b, double order, bool exact) {
    if (!nt_inputs_ok("cdist", a, b)) return NULL;
    if (nt_ndim(a) < 2 || nt_ndim(b) < 2 || nt_size(a, -1) != nt_size(b, -1))
        return nt_fail(NT_ERROR_SHAPE,
                       "cdist: got %s and %s; pass [..., m, width] and [..., n, width]",
                       nt_shape_text(a).str, nt_shape_text(b).str);
    const nt_scope scope = nt_scope_begin();
    if (order == 2 && !exact &&
        (nt_size(a, -2) > MOST_ROWS_BY_DIFFERENCES || nt_size(b, -2) > MOST_ROWS_BY_DIFFERENCES))
        return nt_scope_end_keeping(scope, euclidean_by_product(a, b));
    nt_tensor *differences = nt_sub(nt_unsqueeze(a, -2), nt_unsqueeze(b, -3));
    return nt_scope_end_keeping(scope, nt_vector_norm(differences, order, NT_INTS(-1), false));
}
