/* Cholesky, QR, eigen and singular value decompositions, and their gradients. */
#include "dispatch/apply.h"
#include "ops/linalg/host.h"

typedef void backward_rule(void *context, nt_tensors gradients, nt_tensors saved,
                           nt_tensor **results);

/* Gives the factors of `a` a history, and saves them for `backward`. */
static nt_tensors record(const char *name, backward_rule *backward, nt_tensor *a,
                         nt_tensors factors) {
    const nt_function function = {.name = name, .backward = backward, .saved = factors};
    return nt_hooks.note_function(&function, NT_LIST(a), factors);
}

static nt_tensor *item(nt_tensors list, int index) {
    return index < list.count ? list.items[index] : NULL;
}

static nt_tensor *gradient_of(nt_tensors gradients, nt_tensors factors, int index) {
    return gradients.items[index] ? gradients.items[index] : nt_zeros_like(factors.items[index]);
}

/* a^T b */
static nt_tensor *inner(nt_tensor *a, nt_tensor *b) { return nt_matmul(nt_transposed(a), b); }
/* a b^T */
static nt_tensor *outer(nt_tensor *a, nt_tensor *b) { return nt_matmul(a, nt_transposed(b)); }
static nt_tensor *skew(nt_tensor *x) { return nt_sub(x, nt_transposed(x)); }

static nt_tensor *mirror_lower(nt_tensor *x) {
    return nt_add(nt_tril(x, 0), nt_transposed(nt_tril(x, -1)));
}

/* x[i, j] / (values[j] - values[i]), and 0 where x is: on the diagonal, or with no gradient. */
static nt_tensor *over_gaps(nt_tensor *x, nt_tensor *values) {
    nt_tensor *gaps = nt_sub(nt_unsqueeze(values, -2), nt_unsqueeze(values, -1));
    return nt_evaluate("x / (x == 0 && gap == 0 ? 1 : gap)", "x gap", NT_LIST(x, gaps));
}

static void *fail_to_converge(const char *op, int64_t index) {
    return nt_fail(
        NT_ERROR_RUNTIME,
        "%s: it did not converge on matrix %lld of the input; check it for NaN and infinity", op,
        (long long)index);
}

static void cholesky_backward(void *context, nt_tensors gradients, nt_tensors saved,
                              nt_tensor **results) {
    (void)context;
    nt_tensor *factor = saved.items[0], *upper = nt_transposed(factor);
    nt_tensor *middle = nt_mul(mirror_lower(inner(factor, gradients.items[0])), nt_number(0.5));
    nt_tensor *half = nt_solve_triangular(upper, middle, true, false);
    results[0] = nt_solve_triangular(upper, nt_transposed(half), true, false);
}

nt_tensor *nt_cholesky(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("cholesky", x, true), *factor = nt_matrices_copy(a);
    for (int64_t i = 0; i < nt_matrices_count(a); i++) {
        const int64_t order = nt_dense_cholesky(nt_matrix_at(factor, i));
        if (order)
            nt_fail(
                NT_ERROR_RUNTIME,
                "cholesky: matrix %lld of the input is not positive-definite (the leading minor "
                "of order %lld is not)",
                (long long)i, (long long)order);
    }
    factor = item(record("LinalgCholeskyBackward0", cholesky_backward, a, NT_LIST(factor)), 0);
    return nt_scope_end_keeping(scope, nt_to(factor, nt_options_of(x), NT_PRESERVE_FORMAT, false));
}

static void qr_backward(void *context, nt_tensors gradients, nt_tensors saved,
                        nt_tensor **results) {
    (void)context;
    nt_tensor *q = saved.items[0], *r = saved.items[1],
              *q_gradient = gradient_of(gradients, saved, 0);
    if (nt_size(r, -2) != nt_size(r, -1))
        nt_fail(NT_ERROR_RUNTIME, "qr: a tall matrix has a gradient only with mode='reduced'");
    nt_tensor *mixed = nt_sub(outer(r, gradient_of(gradients, saved, 1)), inner(q_gradient, q));
    nt_tensor *scaled = nt_add(q_gradient, nt_matmul(q, mirror_lower(mixed)));
    results[0] = nt_transposed(nt_solve_triangular(r, nt_transposed(scaled), true, false));
}

/* Q [..., rows, width] and R [..., width, columns] of a matrix that is not wide. */
static nt_tensors factor_qr(nt_tensor *a, int64_t width) {
    nt_tensor *columns = nt_matrices_copy(nt_transposed(a));
    nt_tensor *basis = nt_matrices_new(a, width, nt_size(a, -2));
    double *scales = nt_scope_alloc((size_t)nt_size(a, -1) + 1, sizeof *scales);
    for (int64_t i = 0; i < nt_matrices_count(a); i++)
        nt_dense_qr(nt_matrix_at(columns, i), nt_matrix_at(basis, i), scales);
    nt_tensor *r = nt_matrices_copy(nt_transposed(nt_narrow(columns, -1, 0, width)));
    return record("LinalgQrBackward0", qr_backward, a,
                  NT_LIST(nt_matrices_copy(nt_transposed(basis)), r));
}

nt_tensors nt_qr(nt_tensor *x, bool complete) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("qr", x, false);
    const int64_t rows = nt_size(a, -2), columns = nt_size(a, -1);
    if (rows >= columns) return nt_matrices_back(scope, factor_qr(a, complete ? rows : columns), x);
    /* The first columns of a wide matrix decide Q. */
    const nt_tensors square = factor_qr(nt_narrow(a, -1, 0, rows), rows);
    nt_tensor *rest = inner(item(square, 0), nt_narrow(a, -1, rows, columns - rows));
    return nt_matrices_back(
        scope, NT_LIST(item(square, 0), nt_cat(NT_LIST(item(square, 1), rest), -1)), x);
}

static void eigh_backward(void *context, nt_tensors gradients, nt_tensors saved,
                          nt_tensor **results) {
    (void)context;
    nt_tensor *values = saved.items[0], *vectors = saved.items[1];
    nt_tensor *turning = over_gaps(skew(inner(vectors, gradient_of(gradients, saved, 1))), values);
    nt_tensor *stretching = nt_diag_embed(gradient_of(gradients, saved, 0), 0, -2, -1);
    results[0] =
        outer(nt_matmul(vectors, nt_add_scaled(stretching, turning, nt_number(0.5))), vectors);
}

/* The rows of x in that order, as the columns of a new matrix. */
static nt_tensor *columns_in_order(nt_tensor *x, nt_tensor *order) {
    return nt_take_along_dim(nt_transposed(x), nt_unsqueeze(order, -2), -1);
}

/* The unsorted eigenvalues. `vectors` has a row for each eigenvector, or none. */
static nt_tensor *find_eigenvalues(nt_tensor *a, nt_tensor *vectors) {
    const int64_t n = nt_size(a, -1);
    nt_tensor *work = nt_matrices_copy(mirror_lower(nt_detach(a))),
              *values = nt_matrices_new(a, 1, n);
    double *scratch = nt_scope_alloc(3 * (size_t)n + 1, sizeof *scratch);
    for (int64_t i = 0; i < nt_matrices_count(a); i++)
        if (!nt_dense_eigh(nt_matrix_at(work, i), nt_matrix_at(values, i).values,
                           nt_matrix_at(vectors, i), scratch))
            fail_to_converge("eigh", i);
    return nt_select(values, -2, 0);
}

nt_tensors nt_eigh(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("eigh", x, true);
    nt_tensor *vectors = nt_matrices_new(a, nt_size(a, -1), nt_size(a, -1));
    const nt_ranked sorted = nt_sort(find_eigenvalues(a, vectors), -1, false);
    const nt_tensors factors = NT_LIST(sorted.values, columns_in_order(vectors, sorted.indices));
    return nt_matrices_back(scope, record("LinalgEighBackward0", eigh_backward, a, factors), x);
}

static bool needs_vectors(const nt_tensor *x) { return nt_needs_grad(x) && nt_grad_enabled(); }

nt_tensor *nt_eigvalsh(nt_tensor *x) {
    if (needs_vectors(x)) return item(nt_eigh(x), 0);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("eigvalsh", x, true);
    nt_tensor *values = find_eigenvalues(a, nt_matrices_new(a, 0, nt_size(a, -1)));
    return item(nt_matrices_back(scope, NT_LIST(nt_sort(values, -1, false).values), x), 0);
}

/* For A = U diag(S) V^T with a square V. Of a full U, only the first columns count. */
static void svd_backward(void *context, nt_tensors gradients, nt_tensors saved,
                         nt_tensor **results) {
    (void)context;
    nt_tensor *s = saved.items[1], *v = saved.items[2];
    nt_tensor *u = nt_narrow(saved.items[0], -1, 0, nt_size(s, -1));
    nt_tensor *u_gradient = nt_narrow(gradient_of(gradients, saved, 0), -1, 0, nt_size(s, -1));
    nt_tensor *across = nt_unsqueeze(s, -2), *within = inner(u, u_gradient);
    nt_tensor *turning =
        nt_add(nt_mul(skew(within), across),
               nt_mul(nt_transposed(across), skew(inner(v, gradient_of(gradients, saved, 2)))));
    nt_tensor *stretching = nt_diag_embed(gradient_of(gradients, saved, 1), 0, -2, -1);
    nt_tensor *left = nt_matmul(u, nt_add(stretching, over_gaps(turning, nt_square(s))));
    if (gradients.items[0] && nt_size(u, -2) > nt_size(u, -1))
        left = nt_add(left, nt_div(nt_sub(u_gradient, nt_matmul(u, within)), across));
    results[0] = outer(left, v);
}

/* Of a matrix that is not wide, in descending order. `left` and `right` are as in nt_dense_svd. */
static nt_ranked find_singular_values(nt_tensor *a, nt_tensor *left, nt_tensor *right) {
    const int64_t m = nt_size(a, -2), n = nt_size(a, -1);
    nt_tensor *columns = nt_matrices_copy(nt_transposed(a)), *values = nt_matrices_new(a, 1, n);
    double *scratch = nt_scope_alloc((size_t)(n * (n + 3) + m + 1), sizeof *scratch);
    for (int64_t i = 0; i < nt_matrices_count(a); i++)
        if (!nt_dense_svd(nt_matrix_at(columns, i), nt_matrix_at(left, i),
                          nt_matrix_at(values, i).values, nt_matrix_at(right, i), scratch))
            fail_to_converge("svd", i);
    return nt_sort(nt_select(values, -2, 0), -1, true);
}

nt_tensor *nt_svdvals(nt_tensor *x) {
    if (needs_vectors(x)) return item(nt_svd(x, false), 1);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("svdvals", x, false);
    if (nt_size(a, -2) < nt_size(a, -1)) a = nt_transposed(a);
    const nt_ranked sorted = find_singular_values(a, nt_matrices_new(a, 0, nt_size(a, -2)),
                                                  nt_matrices_new(a, 0, nt_size(a, -1)));
    return item(nt_matrices_back(scope, NT_LIST(sorted.values), x), 0);
}

/* U, S and V of a matrix that is not wide. */
static nt_tensors factor_svd(nt_tensor *a, bool full) {
    const int64_t m = nt_size(a, -2), n = nt_size(a, -1), width = full ? m : n;
    nt_tensor *left = nt_matrices_new(a, width, m), *right = nt_matrices_new(a, n, n);
    const nt_ranked sorted = find_singular_values(a, left, right);
    nt_tensor *u = nt_cat(NT_LIST(columns_in_order(nt_narrow(left, -2, 0, n), sorted.indices),
                                  nt_transposed(nt_narrow(left, -2, n, width - n))),
                          -1);
    return record("LinalgSvdBackward0", svd_backward, a,
                  NT_LIST(u, sorted.values, columns_in_order(right, sorted.indices)));
}

nt_tensors nt_svd(nt_tensor *x, bool full) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("svd", x, false);
    const bool wide = nt_size(a, -2) < nt_size(a, -1);
    const nt_tensors factors = factor_svd(wide ? nt_transposed(a) : a, full);
    nt_tensor *u = item(factors, wide ? 2 : 0), *v = item(factors, wide ? 0 : 2);
    return nt_matrices_back(scope, NT_LIST(u, item(factors, 1), nt_transposed(v)), x);
}

/* Not through the SVD, whose gradient is undefined where singular values repeat. */
static void pinv_backward(void *context, nt_tensors gradients, nt_tensors saved,
                          nt_tensor **results) {
    (void)context;
    nt_tensor *a = saved.items[0], *p = saved.items[1], *g = gradients.items[0];
    nt_tensor *left = inner(g, outer(p, p)), *right = outer(inner(p, p), g);
    left = nt_sub(left, nt_matmul(a, nt_matmul(p, left)));
    right = nt_sub(right, nt_matmul(nt_matmul(right, p), a));
    results[0] = nt_sub(nt_add(left, right), outer(inner(p, g), p));
}

nt_tensor *nt_pinv(nt_tensor *x, double atol, double rtol) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("pinv", x, false);
    const nt_tensors factors = nt_svd(nt_detach(a), false);
    nt_tensor *s = item(factors, 1), *largest = nt_slice(s, -1, 0, 1, 1);
    nt_tensor *inverted =
        nt_evaluate("s > maximum(atol, rtol * largest) ? 1 / s : 0", "s largest atol rtol",
                    NT_LIST(s, largest, nt_number(atol), nt_number(rtol)));
    nt_tensor *p = inner(item(factors, 2),
                         nt_mul(nt_unsqueeze(inverted, -1), nt_transposed(item(factors, 0))));
    const nt_function function = {
        .name = "LinalgPinvBackward0", .backward = pinv_backward, .saved = NT_LIST(a, p)};
    p = item(nt_hooks.note_function(&function, NT_LIST(a), NT_LIST(p)), 0);
    return nt_scope_end_keeping(scope, nt_to(p, nt_options_of(x), NT_PRESERVE_FORMAT, false));
}
