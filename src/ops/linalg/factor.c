/* Cholesky, QR, eigen and singular value decompositions, and their gradients. */
#include "ops/linalg/matrices.h"

static nt_tensor *gradient_of(const nt_gradient *g, int index) {
    return g->output_gradients[index] ? g->output_gradients[index] : nt_zeros_like(g->out[index]);
}

/* a^H b */
static nt_tensor *inner(nt_tensor *a, nt_tensor *b) { return nt_exact_matmul(nt_adjoint(a), b); }
/* a b^H */
static nt_tensor *outer(nt_tensor *a, nt_tensor *b) { return nt_exact_matmul(a, nt_adjoint(b)); }
static nt_tensor *skew(nt_tensor *x) { return nt_sub(x, nt_adjoint(x)); }

static nt_tensor *mirror_lower(nt_tensor *x) {
    x = nt_add(nt_tril(x, 0), nt_adjoint(nt_tril(x, -1)));
    return nt_is_complex(x) ? nt_mul(nt_add(x, nt_adjoint(x)), nt_number(0.5)) : x;
}

/* `out` becomes the lower triangle of x. They may be one tensor. */
static nt_tensor *keep_lower(nt_tensor *out, nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    const nt_options integers = {NT_INT32, nt_device_of(x)};
    nt_tensor *mask = nt_ge(nt_arange(0, nt_size(x, -2), 1, integers),
                            nt_unsqueeze(nt_arange(0, nt_size(x, -1), 1, integers), 1));
    nt_pointwise(NT_PRIMITIVE_where, NT_LIST(nt_transposed(mask), x, nt_integer(0)), out);
    nt_scope_end(scope);
    return nt_unwritten(out);
}

/* x[i, j] / (values[j] - values[i]), and 0 where x is: on the diagonal, or with no gradient. */
static nt_tensor *over_gaps(nt_tensor *x, nt_tensor *values) {
    /* The diagonal would turn the phase of each vector, on which nothing may depend. */
    if (nt_is_complex(x)) x = nt_add(nt_tril(x, -1), nt_triu(x, 1));
    nt_tensor *gaps = nt_sub(nt_unsqueeze(values, -2), nt_unsqueeze(values, -1));
    return nt_evaluate("x / (x == 0 && gap == 0 ? 1 : gap)", "x gap", NT_LIST(x, gaps));
}

/* ---- Cholesky ---- */

typedef struct {
    bool is_checked;
} cholesky_attrs;

static void decompose_cholesky(const nt_invocation *call) {
    nt_tensor *operands[NT_FACTOR_OUTPUTS] = {keep_lower(call->out[0], call->in.items[0]),
                                              call->out[1]};
    nt_tensor *status =
        nt_factor_("cholesky", (nt_dense_attrs){.kind = NT_DENSE_CHOLESKY}, operands);
    const bool is_checked = ((const cholesky_attrs *)call->attrs)->is_checked;
    const int64_t failed = is_checked ? nt_first_failure(status) : -1;
    if (failed >= 0)
        nt_fail(NT_ERROR_RUNTIME,
                "cholesky: matrix %lld of the input is not positive-definite (the leading minor of "
                "order %lld is not)",
                (long long)failed,
                (long long)nt_item_integer(
                    nt_select(nt_flatten(nt_all_samples(status), 0, -1), 0, failed)));
    /* cuSOLVER may use the upper triangle as a workspace. */
    if (call->device.type != NT_DEVICE_CPU) keep_lower(call->out[0], call->out[0]);
}

static void cholesky_gradient(nt_gradient *g) {
    nt_tensor *factor = g->out[0], *upper = nt_adjoint(factor);
    nt_tensor *middle = nt_mul(mirror_lower(inner(factor, g->output_gradients[0])), nt_number(0.5));
    nt_tensor *half = nt_solve_triangular(upper, middle, true, false);
    g->input_gradients[0] = nt_solve_triangular(upper, nt_adjoint(half), true, false);
}

static const nt_op cholesky_op = {.name = "linalg_cholesky",
                                  .inputs = "a",
                                  .outputs = "factor status",
                                  NT_ATTRS(cholesky_attrs, is_checked),
                                  .decompose = decompose_cholesky,
                                  .gradient = cholesky_gradient,
                                  .saved = {.out = NT_BIT(0)}};

static nt_tensors cholesky(nt_tensor *a, bool is_checked) {
    if (!nt_check_matrices("cholesky", a, true)) return NT_NO_TENSORS;
    nt_layout results[] = {nt_matrices_like(a, nt_size(a, -1), nt_size(a, -1)),
                           nt_scalars_like(a, NT_INT32)};
    return nt_apply_to_matrices(&cholesky_op, &(cholesky_attrs){is_checked}, NT_LIST(a), results,
                                2);
}

nt_tensor *nt_cholesky(nt_tensor *a) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_tensor_at(cholesky(a, true), 0));
}

nt_tensors nt_cholesky_ex(nt_tensor *a) { return cholesky(a, false); }

/* ---- QR, of a matrix that is not wide ---- */

static void decompose_qr(const nt_invocation *call) {
    nt_tensor *a = call->in.items[0], *r = call->out[1];
    nt_tensor *operands[NT_FACTOR_OUTPUTS] = {
        [NT_FACTOR_A] = nt_matrices_copy(a),
        [NT_FACTOR_VALUES] = nt_empty_beside(a, nt_vectors_like(a, nt_dtype_of(a), nt_size(a, -1))),
        [NT_FACTOR_LEFT] = call->out[0]};
    nt_factor_("qr", (nt_dense_attrs){.kind = NT_DENSE_QR}, operands);
    keep_lower(nt_transposed(r), nt_transposed(nt_narrow(operands[0], -2, 0, nt_size(r, -2))));
}

static void qr_gradient(nt_gradient *g) {
    nt_tensor *q = g->out[0], *r = g->out[1], *q_gradient = gradient_of(g, 0);
    if (nt_size(r, -2) != nt_size(r, -1))
        nt_fail(NT_ERROR_RUNTIME, "qr: a tall matrix has a gradient only with mode='reduced'");
    nt_tensor *mixed = nt_sub(outer(r, gradient_of(g, 1)), inner(q_gradient, q));
    nt_tensor *scaled = nt_add(q_gradient, nt_exact_matmul(q, mirror_lower(mixed)));
    g->input_gradients[0] = nt_adjoint(nt_solve_triangular(r, nt_adjoint(scaled), true, false));
}

static const nt_op qr_op = {.name = "linalg_qr",
                            .inputs = "a",
                            .outputs = "q r",
                            .decompose = decompose_qr,
                            .gradient = qr_gradient,
                            .saved = {.out = ~0U}};

static nt_tensors factor_qr(nt_tensor *a, int64_t width) {
    nt_layout results[] = {nt_matrices_like(a, nt_size(a, -2), width),
                           nt_matrices_like(a, width, nt_size(a, -1))};
    return nt_apply_to_matrices(&qr_op, NULL, NT_LIST(a), results, 2);
}

nt_tensors nt_qr(nt_tensor *a, bool complete) {
    if (!nt_check_matrices("qr", a, false)) return NT_NO_TENSORS;
    const int64_t rows = nt_size(a, -2), columns = nt_size(a, -1);
    if (rows >= columns) return factor_qr(a, complete ? rows : columns);
    /* The first columns of a wide matrix decide Q. */
    const nt_scope scope = nt_scope_begin();
    const nt_tensors square = factor_qr(nt_narrow(a, -1, 0, rows), rows);
    nt_tensor *q = nt_tensor_at(square, 0),
              *rest = inner(q, nt_narrow(a, -1, rows, columns - rows));
    return nt_scope_end_keeping_all(scope,
                                    NT_LIST(q, nt_cat(NT_LIST(nt_tensor_at(square, 1), rest), -1)));
}

/* ---- Eigenvalues and singular values ---- */

static void factor_iteratively(const char *op, nt_dense_attrs attrs, nt_tensor **operands) {
    nt_tensor *a = operands[NT_FACTOR_A];
    int64_t failed = -1;
    if (nt_numel(a) > 0) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *finite = nt_all(nt_isfinite(a), NT_INTS(-2, -1), false);
        failed = nt_first_failure(nt_logical_not(finite));
        nt_scope_end(scope);
    }
    if (failed < 0) failed = nt_first_failure(nt_factor_(op, attrs, operands));
    if (failed >= 0)
        nt_fail(
            NT_ERROR_RUNTIME,
            "%s: it did not converge on matrix %lld of the input; check it for NaN and infinity",
            op, (long long)failed);
}

static void decompose_eigh(const nt_invocation *call) {
    nt_tensor *a = call->in.items[0];
    const bool has_vectors = call->out_count > 1;
    nt_tensor *work = has_vectors
                          ? call->out[1]
                          : nt_empty_beside(a, nt_matrices_like(a, nt_size(a, -1), nt_size(a, -1)));
    nt_tensor *operands[NT_FACTOR_OUTPUTS] = {
        [NT_FACTOR_A] = keep_lower(work, a), [NT_FACTOR_VALUES] = call->out[0]};
    factor_iteratively("eigh", (nt_dense_attrs){.kind = NT_DENSE_EIGH, .has_vectors = has_vectors},
                       operands);
}

static void eigh_gradient(nt_gradient *g) {
    nt_tensor *values = g->out[0], *vectors = g->out[1];
    nt_tensor *middle = nt_diag_embed(nt_cast(gradient_of(g, 0), nt_dtype_of(vectors)), 0, -2, -1);
    if (g->output_gradients[1])
        middle =
            nt_add_scaled(middle, over_gaps(skew(inner(vectors, g->output_gradients[1])), values),
                          nt_number(0.5));
    g->input_gradients[0] = outer(nt_exact_matmul(vectors, middle), vectors);
}

static const nt_op eigh_op = {.name = "linalg_eigh",
                              .inputs = "a",
                              .outputs = "values vectors?",
                              .decompose = decompose_eigh,
                              .gradient = eigh_gradient,
                              .saved = {.out = ~0U}};

static nt_tensors eigh(const char *op, nt_tensor *a, bool has_vectors) {
    if (!nt_check_matrices(op, a, true)) return NT_NO_TENSORS;
    const int64_t n = nt_size(a, -1);
    nt_layout results[] = {nt_vectors_like(a, nt_real_dtype_of(a), n), nt_matrices_like(a, n, n)};
    return nt_apply_to_matrices(&eigh_op, NULL, NT_LIST(a), results, has_vectors ? 2 : 1);
}

nt_tensors nt_eigh(nt_tensor *a) { return eigh("eigh", a, true); }

nt_tensor *nt_eigvalsh(nt_tensor *a) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope,
                                nt_tensor_at(eigh("eigvalsh", a, nt_is_differentiated(a)), 0));
}

enum { S, U, V };

static void decompose_svd(const nt_invocation *call) {
    const bool has_vectors = call->out_count > 1;
    nt_tensor *operands[NT_FACTOR_OUTPUTS] = {[NT_FACTOR_A] = nt_matrices_copy(call->in.items[0]),
                                              [NT_FACTOR_VALUES] = call->out[S],
                                              [NT_FACTOR_LEFT] = has_vectors ? call->out[U] : NULL,
                                              [NT_FACTOR_RIGHT] =
                                                  has_vectors ? call->out[V] : NULL};
    factor_iteratively("svd", (nt_dense_attrs){.kind = NT_DENSE_SVD, .has_vectors = has_vectors},
                       operands);
}

/* For A = U diag(S) V^T with a square V. Of a full U, only the first columns count. */
static void svd_gradient(nt_gradient *g) {
    nt_tensor *s = g->out[S], *v = g->out[V], *u = nt_narrow(g->out[U], -1, 0, nt_size(s, -1));
    nt_tensor *u_gradient = nt_narrow(gradient_of(g, U), -1, 0, nt_size(s, -1));
    nt_tensor *across = nt_unsqueeze(s, -2), *within = inner(u, u_gradient);
    nt_tensor *turning = nt_add(nt_mul(skew(within), across),
                                nt_mul(nt_transposed(across), skew(inner(v, gradient_of(g, V)))));
    nt_tensor *stretching = nt_diag_embed(gradient_of(g, S), 0, -2, -1);
    if (nt_is_complex(u) && g->output_gradients[U]) {
        nt_tensor *phases = nt_evaluate("x / (s == 0 ? 1 : 2 * s)", "x s",
                                        NT_LIST(nt_diagonal(skew(within), 0, -2, -1), s));
        stretching = nt_add(stretching, nt_diag_embed(phases, 0, -2, -1));
    }
    /* The gap between two squares is divided out in two steps, since they may overflow. */
    turning = nt_evaluate("x / (a + b == 0 ? 1 : a + b)", "x a b",
                          NT_LIST(over_gaps(turning, s), across, nt_transposed(across)));
    nt_tensor *left = nt_exact_matmul(u, nt_add(stretching, turning));
    if (g->output_gradients[U] && nt_size(u, -2) > nt_size(u, -1))
        left = nt_add(left, nt_div(nt_sub(u_gradient, nt_exact_matmul(u, within)), across));
    g->input_gradients[0] = outer(left, v);
}

static const nt_op svd_op = {.name = "linalg_svd",
                             .inputs = "a",
                             .outputs = "s u? v?",
                             .decompose = decompose_svd,
                             .gradient = svd_gradient,
                             .saved = {.out = ~0U}};

/* S, U and V of `a`, or of its transpose if it is wide. */
static nt_tensors factor_svd(nt_tensor *a, bool has_vectors, bool full) {
    if (nt_size(a, -2) < nt_size(a, -1)) a = nt_adjoint(a);
    const int64_t m = nt_size(a, -2), n = nt_size(a, -1);
    nt_layout results[] = {[S] = nt_vectors_like(a, nt_real_dtype_of(a), n),
                           [U] = nt_matrices_like(a, m, full ? m : n),
                           [V] = nt_matrices_like(a, n, n)};
    return nt_apply_to_matrices(&svd_op, NULL, NT_LIST(a), results, has_vectors ? 3 : 1);
}

nt_tensor *nt_svdvals(nt_tensor *a) {
    if (!nt_check_matrices("svdvals", a, false)) return NULL;
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope,
                                nt_tensor_at(factor_svd(a, nt_is_differentiated(a), false), S));
}

nt_tensors nt_svd(nt_tensor *a, bool full) {
    if (!nt_check_matrices("svd", a, false)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    const bool wide = nt_size(a, -2) < nt_size(a, -1);
    const nt_tensors factors = factor_svd(a, true, full);
    return nt_scope_end_keeping_all(
        scope, NT_LIST(nt_tensor_at(factors, wide ? V : U), nt_tensor_at(factors, S),
                       nt_adjoint(nt_tensor_at(factors, wide ? U : V))));
}

/* ---- The pseudo-inverse ---- */

typedef struct {
    double atol, rtol;
} pinv_attrs;

static void decompose_pinv(const nt_invocation *call) {
    const pinv_attrs *attrs = call->attrs;
    const nt_tensors factors = nt_svd(call->in.items[0], false);
    nt_tensor *s = nt_tensor_at(factors, 1), *largest = nt_slice(s, -1, 0, 1, 1);
    nt_tensor *inverted =
        nt_evaluate("s > maximum(atol, rtol * largest) ? 1 / s : 0", "s largest atol rtol",
                    NT_LIST(s, largest, nt_number(attrs->atol), nt_number(attrs->rtol)));
    nt_tensor *scaled = nt_mul(nt_tensor_at(factors, 2), nt_unsqueeze(inverted, -1));
    nt_unwritten(
        nt_copy_(call->out[0], nt_adjoint(nt_matmul(nt_tensor_at(factors, 0), scaled)), false));
}

/* Not through the SVD, whose gradient is undefined where singular values repeat. */
static void pinv_gradient(nt_gradient *g) {
    nt_tensor *a = g->in[0], *p = g->out[0], *dp = g->output_gradients[0];
    const bool wide = nt_size(a, -2) < nt_size(a, -1); /* every square is of the shorter side */
    if (wide) a = nt_adjoint(a), p = nt_adjoint(p), dp = nt_adjoint(dp);
    nt_tensor *left = inner(dp, outer(p, p)), *mixed = outer(p, dp), *right = inner(p, mixed);
    left = nt_sub(left, nt_exact_matmul(a, nt_exact_matmul(p, left)));
    right = nt_sub(right, nt_exact_matmul(right, nt_exact_matmul(p, a)));
    nt_tensor *da = nt_sub(nt_add(left, right), inner(p, nt_adjoint(mixed)));
    g->input_gradients[0] = wide ? nt_adjoint(da) : da;
}

static const nt_op pinv_op = {.name = "linalg_pinv",
                              .inputs = "a",
                              .outputs = "inverse",
                              NT_ATTRS(pinv_attrs, atol, rtol),
                              .decompose = decompose_pinv,
                              .gradient = pinv_gradient,
                              .saved = {.in = NT_BIT(0), .out = NT_BIT(0)}};

nt_tensor *nt_pinv(nt_tensor *a, double atol, double rtol) {
    if (!nt_check_matrices("pinv", a, false)) return NULL;
    nt_layout result = nt_matrices_like(a, nt_size(a, -1), nt_size(a, -2));
    return nt_apply_as(&pinv_op, &(pinv_attrs){atol, rtol}, NT_LIST(a), &result);
}
