/* Linear systems, inverses and determinants. Gradients are made of the same ops. */
#include <math.h>

#include "dispatch/apply.h"
#include "ops/linalg/host.h"

typedef struct {
    bool triangular, upper, unit_diagonal;
    bool refuses_singular; /* otherwise such a matrix gives infinities and NaNs */
} system_kind;

static const system_kind general = {.refuses_singular = true}, unchecked = {0};
static const system_kind triangles[2][2] = {
    {{.triangular = true}, {.triangular = true, .unit_diagonal = true}},
    {{.triangular = true, .upper = true},
     {.triangular = true, .upper = true, .unit_diagonal = true}}};

static nt_tensor *solve(const char *op, nt_tensor *a, nt_tensor *b, const system_kind *kind);

static void solve_backward(void *context, nt_tensors gradients, nt_tensors saved,
                           nt_tensor **results) {
    const system_kind *kind = context;
    const system_kind *mirrored =
        kind->triangular ? &triangles[!kind->upper][kind->unit_diagonal] : kind;
    results[1] = solve("solve", nt_transposed(saved.items[0]), gradients.items[0], mirrored);
    results[0] = nt_neg(nt_matmul(results[1], nt_transposed(saved.items[1])));
    if (kind->triangular)
        results[0] = kind->upper ? nt_triu(results[0], kind->unit_diagonal)
                                 : nt_tril(results[0], -kind->unit_diagonal);
}

static bool is_singular(nt_dense triangle) {
    for (int64_t i = 0; i < triangle.rows; i++)
        if (triangle.values[i * triangle.columns + i] == 0) return true;
    return false;
}

/* a and b are on the host, with one batch shape. */
static nt_tensor *solve(const char *op, nt_tensor *a, nt_tensor *b, const system_kind *kind) {
    nt_tensor *factors = nt_matrices_copy(a), *x = nt_matrices_copy(b);
    for (int64_t i = 0; i < nt_matrices_count(x); i++) {
        const nt_dense matrix = nt_matrix_at(factors, i), solution = nt_matrix_at(x, i);
        if (kind->triangular)
            nt_dense_substitute(matrix, solution, kind->upper, kind->unit_diagonal);
        else nt_dense_solve(matrix, solution);
        if (kind->refuses_singular && is_singular(matrix))
            return nt_fail(NT_ERROR_RUNTIME, "%s: matrix %lld of the input is singular", op,
                           (long long)i);
    }
    const nt_function function = {.name = "LinalgSolveBackward0",
                                  .backward = solve_backward,
                                  .context = (void *)kind,
                                  .saved = NT_LIST(a, x)};
    const nt_tensors recorded = nt_hooks.note_function(&function, NT_LIST(a, b), NT_LIST(x));
    return recorded.count ? recorded.items[0] : NULL;
}

/* x with the batch dimensions that it and `other` broadcast to. */
static nt_tensor *broadcast_batch(nt_tensor *x, nt_tensor *other) {
    return nt_expand(x, nt_broadcast_shape(NT_LIST(x, nt_matrices_new(other, 1, 1))));
}

static nt_tensor *solve_anywhere(const char *op, nt_tensor *a, nt_tensor *b,
                                 const system_kind *kind) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *left = nt_matrices_on_host(op, a, true), *right = nt_matrices_on_host(op, b, false);
    if (nt_size(left, -1) != nt_size(right, -2))
        nt_fail(NT_ERROR_SHAPE, "%s: got A %s and B %s; pass [..., n, n] and [..., n, k]", op,
                nt_shape_text(a).str, nt_shape_text(b).str);
    nt_tensor *x = solve(op, broadcast_batch(left, right), broadcast_batch(right, left), kind);
    return nt_scope_end_keeping(scope, nt_to(x, nt_options_of(b), NT_PRESERVE_FORMAT, false));
}

nt_tensor *nt_solve(nt_tensor *a, nt_tensor *b) { return solve_anywhere("solve", a, b, &general); }

nt_tensor *nt_solve_triangular(nt_tensor *a, nt_tensor *b, bool upper, bool unit_diagonal) {
    return solve_anywhere("solve_triangular", a, b, &triangles[upper][unit_diagonal]);
}

static nt_tensor *identity_like(nt_tensor *a) {
    return nt_eye(nt_size(a, -1), nt_size(a, -1), nt_options_of(a));
}

nt_tensor *nt_inverse(nt_tensor *a) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, solve_anywhere("inverse", a, identity_like(a), &general));
}

nt_tensor *nt_matrix_power(nt_tensor *a, int64_t exponent) {
    if (nt_inputs_ok("matrix_power", a) && (nt_ndim(a) < 2 || nt_size(a, -1) != nt_size(a, -2)))
        return nt_fail(NT_ERROR_SHAPE, "matrix_power: got %s; pass square matrices",
                       nt_shape_text(a).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *y = nt_clone(nt_expand(identity_like(a), nt_shape(a)), NT_CONTIGUOUS_FORMAT);
    nt_tensor *power = exponent < 0 ? nt_inverse(a) : a;
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    for (int64_t left = exponent; left != 0; left /= 2) {
        if (left % 2 != 0) y = nt_matmul(y, power);
        if (left / 2 != 0) power = nt_matmul(power, power);
    }
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, y);
}

/* exp(A) = exp(A / 2^n)^(2^n), with n such that the series of the inner one converges quickly. */
nt_tensor *nt_matrix_exp(nt_tensor *x) {
    enum { TERMS = 18 }; /* 1 / 19! is below float64's precision */
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("matrix_exp", x, true);
    int squarings = 0;
    if (nt_matrices_count(a) > 0 && nt_numel(a) > 0) {
        nt_tensor *row_sums = nt_vector_norm(nt_detach(a), 1, NT_INTS(-1), false);
        const double norm = nt_item(nt_amax(row_sums, NT_NO_INTS, false));
        if (norm > 1 && isfinite(norm)) squarings = ilogb(norm) + 1;
    }
    nt_tensor *identity = identity_like(a), *y = identity;
    for (int term = TERMS; term > 0; term--)
        y = nt_add_scaled(identity, nt_matmul(a, y), nt_number(ldexp(1.0 / term, -squarings)));
    for (int i = 0; i < squarings; i++) y = nt_matmul(y, y);
    return nt_scope_end_keeping(scope, nt_to(y, nt_options_of(x), NT_PRESERVE_FORMAT, false));
}

static nt_tensor *inverse_transposed(nt_tensor *a) {
    return nt_transposed(solve_anywhere("inverse", a, identity_like(a), &unchecked));
}

/* The sign of each determinant and the logarithm of its size, [..., 1, 1] and with no history. */
static void determinant_parts(nt_tensor *a, nt_tensor **sign, nt_tensor **log_size) {
    nt_tensor *factors = nt_matrices_copy(a), *no_sides = nt_matrices_new(a, nt_size(a, -1), 0);
    *sign = nt_matrices_new(a, 1, 1);
    for (int64_t i = 0; i < nt_matrices_count(a); i++)
        *nt_matrix_at(*sign, i).values =
            nt_dense_solve(nt_matrix_at(factors, i), nt_matrix_at(no_sides, i));
    nt_tensor *pivots = nt_unsqueeze(nt_diagonal(factors, 0, -2, -1), -1);
    *sign = nt_mul(*sign, nt_prod(nt_sign(pivots), NT_INTS(-2), true, NT_DTYPE_DEFAULT));
    *log_size = nt_sum(nt_log(nt_abs(pivots)), NT_INTS(-2), true, NT_DTYPE_DEFAULT);
}

static nt_tensor *determinant(nt_tensor *a) {
    nt_tensor *sign, *log_size;
    determinant_parts(a, &sign, &log_size);
    return nt_mul(sign, nt_exp(log_size));
}

/* Gives `value`, [..., 1, 1], its history, and drops those two dimensions. */
static nt_tensor *record_scalars(const nt_function *function, nt_tensor *a, nt_tensor *value) {
    const nt_tensors recorded = nt_hooks.note_function(function, NT_LIST(a), NT_LIST(value));
    return nt_squeeze(recorded.count ? recorded.items[0] : NULL, NT_INTS(-2, -1));
}

static void log_size_backward(void *context, nt_tensors gradients, nt_tensors saved,
                              nt_tensor **results) {
    (void)context;
    results[0] = nt_mul(gradients.items[0], inverse_transposed(saved.items[0]));
}

nt_tensors nt_slogdet(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("slogdet", x, true), *sign, *log_size;
    determinant_parts(a, &sign, &log_size);
    const nt_function function = {
        .name = "LinalgSlogdetBackward0", .backward = log_size_backward, .saved = NT_LIST(a)};
    log_size = record_scalars(&function, a, log_size);
    return nt_matrices_back(scope, NT_LIST(nt_squeeze(sign, NT_INTS(-2, -1)), log_size), x);
}

/* The SVD's own gradient would be wrong here, where singular values are equal. */
static void cofactors_backward(void *context, nt_tensors gradients, nt_tensors saved,
                               nt_tensor **results) {
    (void)context, (void)gradients, (void)saved, (void)results;
    nt_fail(NT_ERROR_UNSUPPORTED, "det: it has no second derivative here at a singular matrix; "
                                  "add a small multiple of the identity");
}

/* det(A) A^-T without the inverse: det(U Vh) U P Vh, where P has for each singular value the
 * product of the others. */
static nt_tensor *cofactors(nt_tensor *a) {
    const nt_tensors parts = nt_svd(nt_detach(a), false);
    if (!parts.count) return NULL;
    nt_tensor *u = parts.items[0], *values = parts.items[1], *vh = parts.items[2];
    nt_tensor *others =
        nt_where(nt_cast(identity_like(a), NT_BOOL), nt_number(1), nt_unsqueeze(values, -1));
    nt_tensor *products = nt_prod(others, NT_INTS(-2), true, NT_DTYPE_DEFAULT);
    nt_tensor *y = nt_mul(determinant(nt_matmul(u, vh)), nt_matmul(nt_mul(u, products), vh));
    const nt_function function = {.name = "LinalgDetBackwardBackward0",
                                  .backward = cofactors_backward};
    const nt_tensors recorded = nt_hooks.note_function(&function, NT_LIST(a), NT_LIST(y));
    return recorded.count ? recorded.items[0] : NULL;
}

static void det_backward(void *context, nt_tensors gradients, nt_tensors saved,
                         nt_tensor **results) {
    (void)context;
    nt_tensor *a = saved.items[0], *y = saved.items[1];
    bool has_singular = false;
    for (int64_t i = 0; i < nt_matrices_count(y); i++)
        has_singular |= *nt_matrix_at(y, i).values == 0;
    results[0] =
        nt_mul(gradients.items[0], has_singular ? cofactors(a) : nt_mul(y, inverse_transposed(a)));
}

nt_tensor *nt_det(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_matrices_on_host("det", x, true), *y = determinant(a);
    const nt_function function = {
        .name = "LinalgDetBackward0", .backward = det_backward, .saved = NT_LIST(a, y)};
    y = record_scalars(&function, a, y);
    return nt_scope_end_keeping(scope, nt_to(y, nt_options_of(x), NT_PRESERVE_FORMAT, false));
}
