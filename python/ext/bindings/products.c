/* Bindings for matmuls and linear algebra. novatorch.linalg offers the internal ones. */
#include "bindings.h"

static nt_tensor *tensordot_by_count(nt_tensor *a, nt_tensor *b, int64_t count) {
    if (count < 0 || count > NT_MAX_DIMS)
        return nt_fail(NT_ERROR_SHAPE, "tensordot: got dims=%lld; pass a count of dimensions",
                       (long long)count);
    int64_t last[NT_MAX_DIMS], first[NT_MAX_DIMS];
    for (int i = 0; i < count; i++) last[i] = (first[i] = i) - count;
    return nt_tensordot(a, b, (nt_ints){last, (int)count}, (nt_ints){first, (int)count});
}

static int64_t first_dim_of_three(const nt_tensor *x) {
    int dim = 0;
    while (dim + 1 < nt_ndim(x) && nt_size(x, dim) != 3) dim++;
    return dim;
}

static nt_tensor *cdist(const argument *arguments) {
    const int mode = choose(
        "cdist", "compute_mode", TEXT(3),
        "donot_use_mm_for_euclid_dist use_mm_for_euclid_dist use_mm_for_euclid_dist_if_necessary");
    return nt_cdist(TENSOR(0), TENSOR(1), FLOAT(2), mode == 0);
}

static nt_tensor *logdet(nt_tensor *x) {
    const nt_tensors parts = nt_slogdet(x);
    return parts.count ? nt_add(nt_log(parts.items[0]), parts.items[1]) : NULL;
}

static nt_tensor *adjoint(nt_tensor *x) { return nt_transpose(nt_conj(x), -2, -1); }

static nt_tensor *cholesky_solve(nt_tensor *b, nt_tensor *factor, bool upper) {
    nt_tensor *lower = upper ? adjoint(factor) : factor;
    return nt_solve_triangular(adjoint(lower), nt_solve_triangular(lower, b, false, false), true,
                               false);
}

static nt_tensor *cholesky(nt_tensor *x, bool upper) {
    return upper ? adjoint(nt_cholesky(adjoint(x))) : nt_cholesky(x);
}

BINDING(FUNCTION | METHOD, "matmul(Tensor input, Tensor other) -> Tensor",
        "The product of vectors, matrices or batches of them, which broadcast.",
        nt_matmul(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "mm(Tensor input, Tensor mat2) -> Tensor",
        "The product of two matrices.", nt_mm(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "bmm(Tensor input, Tensor mat2) -> Tensor",
        "The products of two equal batches of matrices.", nt_bmm(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "mv(Tensor input, Tensor vec) -> Tensor",
        "The product of a matrix and a vector.", nt_mv(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "dot(Tensor input, Tensor tensor) -> Tensor",
        "The dot product of two vectors.", nt_dot(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "outer(Tensor input, Tensor vec2) -> Tensor",
        "The outer product of two vectors.", nt_outer(TENSOR(0), TENSOR(1)))
ALIAS(ger, outer)
BINDING(FUNCTION | METHOD, "vdot(Tensor input, Tensor other) -> Tensor",
        "dot(input.conj(), other).", nt_dot(nt_conj(TENSOR(0)), TENSOR(1)))
BINDING(FUNCTION | METHOD, "inner(Tensor input, Tensor other) -> Tensor",
        "Dot products over the last dimensions.", nt_inner(TENSOR(0), TENSOR(1)))

#define ADDED_PRODUCT_BINDING(name, product, first, second)                \
    BINDING(FUNCTION | METHOD | IN_PLACE,                                  \
            #name "(Tensor input, Tensor " first ", Tensor " second        \
                  ", *, float beta=1, float alpha=1) -> Tensor",           \
            "beta * input + alpha * " #product "(" first ", " second ").", \
            nt_##name(TENSOR(0), TENSOR(1), TENSOR(2), FLOAT(3), FLOAT(4)))
ADDED_PRODUCT_BINDING(addmm, mm, "mat1", "mat2")
ADDED_PRODUCT_BINDING(baddbmm, bmm, "batch1", "batch2")
ADDED_PRODUCT_BINDING(addmv, mv, "mat", "vec")
ADDED_PRODUCT_BINDING(addr, outer, "vec1", "vec2")

/* An operand of a matmul that has an `out_dtype`. */
static nt_tensor *widened(nt_tensor *x, nt_dtype dtype) {
    if (dtype == nt_dtype_of(x) || (dtype == NT_FLOAT32 && nt_dtype_is_float(nt_dtype_of(x)) &&
                                    nt_dtype_size(nt_dtype_of(x)) == 2))
        return nt_cast(x, dtype);
    return nt_fail(NT_ERROR_DTYPE,
                   "got out_dtype=%s for %s; pass that dtype, or float32 for 16-bit floats",
                   nt_dtype_name(dtype), nt_dtype_name(nt_dtype_of(x)));
}

#define WIDE_BINDINGS(name, added, first, second)                                         \
    BINDING(FUNCTION, #name "(Tensor input, Tensor mat2, dtype out_dtype) -> Tensor", "", \
            nt_##name(widened(TENSOR(0), DTYPE(2)), widened(TENSOR(1), DTYPE(2))))        \
    BINDING(FUNCTION,                                                                     \
            #added "(Tensor input, Tensor " first ", Tensor " second                      \
                   ", dtype out_dtype, *, float beta=1, float alpha=1) -> Tensor",        \
            "",                                                                           \
            nt_##added(widened(TENSOR(0), DTYPE(3)), widened(TENSOR(1), DTYPE(3)),        \
                       widened(TENSOR(2), DTYPE(3)), FLOAT(4), FLOAT(5)))
WIDE_BINDINGS(mm, addmm, "mat1", "mat2")
WIDE_BINDINGS(bmm, baddbmm, "batch1", "batch2")

BINDING(FUNCTION, "einsum(str equation, Tensor... operands) -> Tensor",
        "Einstein summation, such as 'bij,bjk->bik'.", nt_einsum(TEXT(0), TENSORS(1)))
BINDING(INTERNAL, "_tensordot(Tensor a, Tensor b, int count) -> Tensor",
        "Sums over the last dimensions of a and the first of b, or over those listed.",
        tensordot_by_count(TENSOR(0), TENSOR(1), INT(2)))
BINDING(INTERNAL, "_tensordot(Tensor a, Tensor b, int[] a_dims, int[] b_dims) -> Tensor", "",
        nt_tensordot(TENSOR(0), TENSOR(1), INTS(2), INTS(3)))
BINDING(FUNCTION | METHOD, "kron(Tensor input, Tensor other) -> Tensor", "The Kronecker product.",
        nt_kron(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "cross(Tensor input, Tensor other, int? dim=None) -> Tensor",
        "The cross product along `dim`, by default the first of size 3.",
        nt_cross(TENSOR(0), TENSOR(1), GIVEN(2) ? INT(2) : first_dim_of_three(TENSOR(0))))
BINDING(FUNCTION | METHOD, "trace(Tensor input) -> Tensor", "The sum of a matrix's diagonal.",
        nt_trace(TENSOR(0)))
BINDING(FUNCTION,
        "cdist(Tensor x1, Tensor x2, float p=2.0, str "
        "compute_mode='use_mm_for_euclid_dist_if_necessary') -> Tensor",
        "The distance from each row of x1 to each row of x2.", cdist(arguments))
BINDING(FUNCTION, "pdist(Tensor input, float p=2.0) -> Tensor",
        "The distance between each pair of rows, in the order of a matrix's upper triangle.",
        nt_pdist(TENSOR(0), FLOAT(1)))

BINDING(FUNCTION | METHOD, "inverse(Tensor input) -> Tensor", "The inverse of each matrix.",
        nt_inverse(TENSOR(0)))
BINDING(FUNCTION | METHOD, "det(Tensor input) -> Tensor", "The determinant of each matrix.",
        nt_det(TENSOR(0)))
BINDING(FUNCTION | METHOD, "slogdet(Tensor input) -> SignedLog",
        "The sign of each determinant, and the logarithm of its size.",
        from_named("SignedLog", nt_slogdet(TENSOR(0))))
BINDING(FUNCTION | METHOD, "matrix_power(Tensor input, int n) -> Tensor",
        "Each matrix to an integer power.", nt_matrix_power(TENSOR(0), INT(1)))
BINDING(FUNCTION | METHOD, "cholesky(Tensor input, bool upper=False) -> Tensor",
        "The lower L with L @ L.mH == input, or its transpose.", cholesky(TENSOR(0), BOOL(1)))
BINDING(FUNCTION | METHOD,
        "cholesky_solve(Tensor input, Tensor input2, bool upper=False) -> Tensor",
        "X with A @ X == input, where `input2` is cholesky(A).",
        cholesky_solve(TENSOR(0), TENSOR(1), BOOL(2)))
BINDING(FUNCTION | METHOD, "logdet(Tensor input) -> Tensor", "log(det(input)), without overflow.",
        logdet(TENSOR(0)))
BINDING(FUNCTION | METHOD, "matrix_exp(Tensor input) -> Tensor", "The exponential of each matrix.",
        nt_matrix_exp(TENSOR(0)))
BINDING(FUNCTION | METHOD, "pinverse(Tensor input, float rcond=1e-15) -> Tensor",
        "linalg.pinv(input, rtol=rcond).", nt_pinv(TENSOR(0), 0, FLOAT(1)))
BINDING(INTERNAL, "_solve(Tensor a, Tensor b) -> Tensor", "X with a @ X == b.",
        nt_solve(TENSOR(0), TENSOR(1)))
BINDING(INTERNAL, "_solve_triangular(Tensor a, Tensor b, bool upper, bool unit_diagonal) -> Tensor",
        "X with a @ X == b, for a triangle of a.",
        nt_solve_triangular(TENSOR(0), TENSOR(1), BOOL(2), BOOL(3)))
BINDING(INTERNAL, "_lu_factor(Tensor a) -> tuple[Tensor, Tensor, Tensor]",
        "L and U in one matrix, the pivots, and the status.", nt_lu_factor(TENSOR(0)))
BINDING(INTERNAL, "_lu_solve(Tensor factors, Tensor pivots, Tensor b) -> Tensor",
        "X with a @ X == b, from the results of _lu_factor(a).",
        nt_lu_solve(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(INTERNAL, "_cholesky_ex(Tensor a) -> tuple[Tensor, Tensor]", "L and the status.",
        nt_cholesky_ex(TENSOR(0)))
BINDING(INTERNAL, "_pinv(Tensor a, float atol, float rtol) -> Tensor", "The pseudo-inverse.",
        nt_pinv(TENSOR(0), FLOAT(1), FLOAT(2)))
BINDING(INTERNAL, "_eigh(Tensor a) -> tuple[Tensor, Tensor]", "Eigenvalues and eigenvectors.",
        nt_eigh(TENSOR(0)))
BINDING(INTERNAL, "_qr(Tensor a, bool complete) -> tuple[Tensor, Tensor]", "Q and R.",
        nt_qr(TENSOR(0), BOOL(1)))
BINDING(INTERNAL, "_svd(Tensor a, bool full) -> tuple[Tensor, Tensor, Tensor]", "U, S and Vh.",
        nt_svd(TENSOR(0), BOOL(1)))
BINDING(INTERNAL, "_eigvalsh(Tensor a) -> Tensor", "Eigenvalues.", nt_eigvalsh(TENSOR(0)))
BINDING(INTERNAL, "_svdvals(Tensor a) -> Tensor", "Singular values.", nt_svdvals(TENSOR(0)))
