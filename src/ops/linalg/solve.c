/* Linear systems, inverses and determinants. Gradients are made of the same ops. */
#include <math.h>

#include "ops/linalg/matrices.h"

enum { LU, PIVOTS, STATUS };

static void decompose_lu(const nt_invocation *call) {
    nt_tensor *operands[NT_FACTOR_OUTPUTS] = {[NT_FACTOR_A] =
                                                  nt_copy_(call->out[LU], call->in.items[0], false),
                                              [NT_FACTOR_STATUS] = call->out[STATUS],
                                              [NT_FACTOR_VALUES] = call->out[PIVOTS]};
    nt_factor_("lu_factor", (nt_dense_attrs){.kind = NT_DENSE_LU}, operands);
}

static const nt_op lu_op = {.name = "linalg_lu_factor",
                            .inputs = "a",
                            .outputs = "lu pivots status",
                            .decompose = decompose_lu};

nt_tensors nt_lu_factor(nt_tensor *a) {
    if (!nt_check_matrices("lu_factor", a, false)) return NT_NO_TENSORS;
    const int64_t rows = nt_size(a, -2), columns = nt_size(a, -1);
    nt_layout results[] = {[LU] = nt_matrices_like(a, rows, columns),
                           [PIVOTS] = nt_vectors_like(a, NT_INT32, nt_min64(rows, columns)),
                           [STATUS] = nt_scalars_like(a, NT_INT32)};
    return nt_apply_to_matrices(&lu_op, NULL, NT_LIST(a), results, NT_COUNT_OF(results));
}

typedef struct {
    nt_dense_kind kind;
    bool unit_diagonal;
    bool refuses_singular; /* otherwise such a matrix gives infinities and NaNs */
    bool inverts;          /* for messages */
} system_attrs;

enum { A, B, GIVEN_PIVOTS };

static nt_tensor *solve(const char *op, nt_tensor *a, nt_tensor *b, nt_tensor *pivots,
                        system_attrs attrs);

static void decompose_solve(const nt_invocation *call) {
    const system_attrs *attrs = call->attrs;
    const char *op = attrs->inverts ? "inverse" : "solve";
    nt_tensor *a = call->in.items[A], *pivots = call->in.items[GIVEN_PIVOTS];
    nt_tensors factors = NT_NO_TENSORS;
    if (attrs->kind == NT_DENSE_SOLVE_LU && !pivots) {
        factors = nt_lu_factor(a);
        a = nt_tensor_at(factors, LU), pivots = nt_tensor_at(factors, PIVOTS);
    }
    nt_substitute_(op, (nt_dense_attrs){.kind = attrs->kind, .unit_diagonal = attrs->unit_diagonal},
                   nt_copy_(call->out[0], call->in.items[B], false), a, pivots);
    const int64_t failed =
        attrs->refuses_singular ? nt_first_failure(nt_tensor_at(factors, STATUS)) : -1;
    if (failed >= 0)
        nt_fail(NT_ERROR_RUNTIME, "%s: matrix %lld of the input is singular", op,
                (long long)failed);
}

static void solve_gradient(nt_gradient *g) {
    const system_attrs *attrs = g->attrs;
    if (g->in_ports[GIVEN_PIVOTS].layout.dtype)
        nt_fail(NT_ERROR_UNSUPPORTED, "lu_solve: it has no gradient; use solve");
    const bool is_general = attrs->kind == NT_DENSE_SOLVE_LU,
               is_upper = attrs->kind == NT_DENSE_SOLVE_UPPER;
    const system_attrs mirrored = {.kind = is_general ? attrs->kind
                                           : is_upper ? NT_DENSE_SOLVE_LOWER
                                                      : NT_DENSE_SOLVE_UPPER,
                                   .unit_diagonal = attrs->unit_diagonal};
    nt_tensor *db = solve("solve", nt_adjoint(g->in[A]), g->output_gradients[0], NULL, mirrored);
    g->input_gradients[B] = db;
    if (!g->needed[A]) return;
    nt_tensor *x = g->out[0];
    const nt_layout *a = &g->in_ports[A].layout;
    if (a->ndim == 2 && nt_ndim(x) > 2) { /* one matmul then also sums over the batch */
        db = nt_flatten(nt_movedim(db, -2, 0), 1, -1);
        x = nt_flatten(nt_movedim(x, -2, 0), 1, -1);
    }
    nt_tensor *da = nt_neg(nt_exact_matmul(db, nt_adjoint(x)));
    g->input_gradients[A] = is_general ? da
                            : is_upper ? nt_triu(da, attrs->unit_diagonal)
                                       : nt_tril(da, -attrs->unit_diagonal);
}

static const nt_op solve_op = {
    .name = "linalg_solve",
    .inputs = "a b pivots?",
    .outputs = "x",
    NT_ATTRS(system_attrs, kind, unit_diagonal, refuses_singular, inverts),
    .decompose = decompose_solve,
    .gradient = solve_gradient,
    .saved = {.in = NT_BIT(A), .out = NT_BIT(0)}};

static nt_tensor *solve(const char *op, nt_tensor *a, nt_tensor *b, nt_tensor *pivots,
                        system_attrs attrs) {
    if (!nt_check_matrices(op, a, true) || !nt_check_matrices(op, b, false)) return NULL;
    nt_layout batch = nt_matrices_like(a, 1, 1);
    if (nt_size(a, -1) != nt_size(b, -2) || !nt_layout_broadcast(&batch, nt_shape(b)))
        return nt_fail(NT_ERROR_SHAPE, "%s: got A %s and B %s; pass [..., n, n] and [..., n, k]",
                       op, nt_shape_text(a).str, nt_shape_text(b).str);
    const nt_scope scope = nt_scope_begin();
    const nt_dtype dtype = nt_dtype_of(b), common = nt_promote_types(nt_dtype_of(a), dtype);
    b = nt_expand(nt_cast(b, common), nt_layout_shape(&batch));
    nt_layout result = nt_matrices_like(b, nt_size(b, -2), nt_size(b, -1));
    nt_tensor *x = nt_apply_as(&solve_op, &attrs, NT_LIST(nt_cast(a, common), b, pivots), &result);
    return nt_scope_end_keeping(
        scope, nt_is_complex(b) && !nt_dtype_is_complex(dtype) ? x : nt_cast(x, dtype));
}

nt_tensor *nt_solve(nt_tensor *a, nt_tensor *b) {
    return solve("solve", a, b, NULL,
                 (system_attrs){.kind = NT_DENSE_SOLVE_LU, .refuses_singular = true});
}

nt_tensor *nt_solve_triangular(nt_tensor *a, nt_tensor *b, bool upper, bool unit_diagonal) {
    const system_attrs attrs = {.kind = upper ? NT_DENSE_SOLVE_UPPER : NT_DENSE_SOLVE_LOWER,
                                .unit_diagonal = unit_diagonal};
    return solve("solve_triangular", a, b, NULL, attrs);
}

nt_tensor *nt_lu_solve(nt_tensor *factors, nt_tensor *pivots, nt_tensor *b) {
    if (!nt_check_matrices("lu_solve", factors, true) || !nt_inputs_ok("lu_solve", pivots))
        return NULL;
    const int64_t n = nt_size(factors, -1);
    const nt_layout wanted = nt_vectors_like(factors, NT_INT32, n);
    if (nt_dtype_of(pivots) != NT_INT32 ||
        !nt_same_ints(nt_shape(pivots), nt_layout_shape(&wanted)))
        return nt_fail(NT_ERROR_SHAPE, "lu_solve: got pivots of %s %s; pass int32 %s",
                       nt_dtype_name(nt_dtype_of(pivots)), nt_shape_text(pivots).str,
                       nt_ints_text(nt_layout_shape(&wanted)).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = nt_maximum(nt_minimum(pivots, nt_integer(n)), nt_integer(1));
    nt_assert_all(nt_eq(rows, pivots), "lu_solve: a pivot is not the number of a row, from 1");
    return nt_scope_end_keeping(
        scope, solve("lu_solve", factors, b, rows, (system_attrs){.kind = NT_DENSE_SOLVE_LU}));
}

static nt_tensor *identity_like(nt_tensor *a) {
    return nt_eye(nt_size(a, -1), nt_size(a, -1), nt_options_of(a));
}

static nt_tensor *invert(nt_tensor *a, bool refuses_singular) {
    if (!nt_check_matrices("inverse", a, true)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const system_attrs attrs = {
        .kind = NT_DENSE_SOLVE_LU, .refuses_singular = refuses_singular, .inverts = true};
    return nt_scope_end_keeping(scope,
                                solve("inverse", a, nt_transposed(identity_like(a)), NULL, attrs));
}

nt_tensor *nt_inverse(nt_tensor *a) { return invert(a, true); }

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
    if (!nt_check_matrices("matrix_exp", x, true)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *a = nt_cast(x, nt_promote_types(nt_dtype_of(x), NT_FLOAT64));
    int squarings = 0;
    if (nt_device_of(a).type != NT_DEVICE_META && nt_numel(a) > 0) {
        nt_tensor *row_sums = nt_vector_norm(nt_all_samples(a), 1, NT_INTS(-1), false);
        const double norm = nt_item(nt_amax(row_sums, NT_NO_INTS, false));
        if (norm > 1 && isfinite(norm)) squarings = ilogb(norm) + 1;
    }
    nt_tensor *identity = identity_like(a), *y = identity;
    for (int term = TERMS; term > 0; term--)
        y = nt_add_scaled(identity, nt_matmul(a, y), nt_number(ldexp(1.0 / term, -squarings)));
    for (int i = 0; i < squarings; i++) y = nt_matmul(y, y);
    return nt_scope_end_keeping(scope, nt_cast(y, nt_dtype_of(x)));
}

/* The diagonal of U, negated where a row was swapped. Its product is the determinant. */
static nt_tensor *signed_pivots(nt_tensor *a) {
    const nt_tensors factors = nt_lu_factor(a);
    nt_tensor *unmoved =
        nt_arange(1, nt_size(a, -1) + 1, 1, (nt_options){NT_INT32, nt_device_of(a)});
    return nt_evaluate("row == unmoved ? u : -u", "row unmoved u",
                       NT_LIST(nt_tensor_at(factors, PIVOTS), unmoved,
                               nt_diagonal(nt_tensor_at(factors, LU), 0, -2, -1)));
}

static nt_tensor *as_matrices(nt_tensor *scalars) {
    return nt_unsqueeze(nt_unsqueeze(scalars, -1), -1);
}

enum { SIGN, LOG_SIZE };

static void decompose_slogdet(const nt_invocation *call) {
    nt_tensor *pivots = signed_pivots(call->in.items[0]);
    nt_tensor *parts[] = {[SIGN] = nt_prod(nt_sign(pivots), NT_INTS(-1), false, NT_DTYPE_DEFAULT),
                          [LOG_SIZE] =
                              nt_sum(nt_log(nt_abs(pivots)), NT_INTS(-1), false, NT_DTYPE_DEFAULT)};
    for (int i = 0; i < NT_COUNT_OF(parts); i++)
        nt_unwritten(nt_copy_(call->out[i], parts[i], false));
}

static void slogdet_gradient(nt_gradient *g) {
    nt_tensor *dy = g->output_gradients[LOG_SIZE], *of_sign = g->output_gradients[SIGN];
    if (of_sign) { /* its angle is the imaginary part of the determinant's logarithm */
        nt_tensor *turn = nt_imag(nt_mul(of_sign, nt_conj(g->out[SIGN])));
        dy = nt_complex(dy ? dy : nt_zeros_like(turn), turn);
    }
    g->input_gradients[0] = nt_mul(as_matrices(dy), nt_adjoint(invert(g->in[0], false)));
}

static const nt_op complex_slogdet_op = {.name = "linalg_slogdet",
                                         .inputs = "a",
                                         .outputs = "sign log_size",
                                         .decompose = decompose_slogdet,
                                         .gradient = slogdet_gradient,
                                         .saved = {.in = NT_BIT(0), .out = NT_BIT(SIGN)}};

static const nt_op slogdet_op = {.name = "linalg_slogdet",
                                 .inputs = "a",
                                 .outputs = "sign log_size",
                                 .decompose = decompose_slogdet,
                                 .gradient = slogdet_gradient,
                                 .saved = {.in = NT_BIT(0)},
                                 .constant_outputs = NT_BIT(SIGN)};

nt_tensors nt_slogdet(nt_tensor *a) {
    if (!nt_check_matrices("slogdet", a, true)) return NT_NO_TENSORS;
    nt_layout results[] = {nt_scalars_like(a, nt_dtype_of(a)),
                           nt_scalars_like(a, nt_real_dtype_of(a))};
    return nt_apply_to_matrices(nt_is_complex(a) ? &complex_slogdet_op : &slogdet_op, NULL,
                                NT_LIST(a), results, NT_COUNT_OF(results));
}

/* det(A) A^-T without the inverse: det(U Vh) U P Vh, where P has for each singular value the
 * product of the others. */
static void decompose_cofactors(const nt_invocation *call) {
    const nt_tensors parts = nt_svd(call->in.items[0], false);
    nt_tensor *u = nt_tensor_at(parts, 0), *values = nt_tensor_at(parts, 1),
              *vh = nt_tensor_at(parts, 2);
    nt_tensor *others =
        nt_where(nt_cast(identity_like(u), NT_BOOL), nt_number(1), nt_unsqueeze(values, -1));
    nt_tensor *products = nt_prod(others, NT_INTS(-2), true, NT_DTYPE_DEFAULT);
    nt_tensor *y =
        nt_mul(as_matrices(nt_conj(nt_det(nt_matmul(u, vh)))), nt_matmul(nt_mul(u, products), vh));
    nt_unwritten(nt_copy_(call->out[0], y, false));
}

/* The SVD's own gradient would be wrong here, where singular values are equal. */
static void cofactors_gradient(nt_gradient *g) {
    (void)g;
    nt_fail(NT_ERROR_UNSUPPORTED, "det: it has no second derivative here at a singular matrix; "
                                  "add a small multiple of the identity");
}

static const nt_op cofactors_op = {.name = "linalg_det_backward",
                                   .inputs = "a",
                                   .outputs = "cofactors",
                                   .infer = nt_infer_like_first,
                                   .decompose = decompose_cofactors,
                                   .gradient = cofactors_gradient};

/* In float64, where the partial products of float32 pivots rarely leave the range. */
static void decompose_det(const nt_invocation *call) {
    nt_tensor *pivots = signed_pivots(call->in.items[0]);
    nt_unwritten(nt_copy_(
        call->out[0],
        nt_prod(pivots, NT_INTS(-1), false, nt_promote_types(nt_dtype_of(pivots), NT_FLOAT64)),
        false));
}

static void det_gradient(nt_gradient *g) {
    nt_tensor *a = g->in[0], *y = as_matrices(g->out[0]);
    const bool has_singular =
        nt_device_of(a).type != NT_DEVICE_META && nt_first_failure(nt_eq(y, nt_integer(0))) >= 0;
    nt_tensor *cofactors = has_singular ? nt_apply_one(&cofactors_op, NULL, NT_LIST(a))
                                        : nt_mul(nt_conj(y), nt_adjoint(invert(a, false)));
    g->input_gradients[0] = nt_mul(as_matrices(g->output_gradients[0]), cofactors);
}

static const nt_op det_op = {.name = "linalg_det",
                             .inputs = "a",
                             .outputs = "determinant",
                             .decompose = decompose_det,
                             .gradient = det_gradient,
                             .saved = {.in = NT_BIT(0), .out = NT_BIT(0)}};

nt_tensor *nt_det(nt_tensor *a) {
    if (!nt_check_matrices("det", a, true)) return NULL;
    nt_layout result = nt_scalars_like(a, nt_dtype_of(a));
    return nt_apply_as(&det_op, NULL, NT_LIST(a), &result);
}
