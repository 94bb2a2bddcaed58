"""Linear algebra."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from novatorch import _C
from novatorch._C import det, matmul, matrix_exp, matrix_power, slogdet
from novatorch._C import inverse as inv
from novatorch._core import _out, _overrides, _types
from novatorch._core._precision import in_float32, widened, without_autocast
from novatorch._core._tensor import Tensor
from novatorch.linalg._checks import check_choice, check_info, is_differentiated
from novatorch.linalg._eigen import Eigen, eig, eigvals
from novatorch.linalg._ldl import ldl_factor, ldl_factor_ex, ldl_solve
from novatorch.linalg._norms import cond, matrix_norm, norm, vector_norm
from novatorch.linalg._reflections import householder_product
from novatorch.linalg._triangular import lu, lu_factor, lu_factor_ex, lu_solve

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

LinAlgError = RuntimeError
Tolerance = float | Tensor | None


class CheckedFactor(NamedTuple):
    L: Tensor
    info: Tensor


class CheckedInverse(NamedTuple):
    inverse: Tensor
    info: Tensor


class CheckedSolution(NamedTuple):
    result: Tensor
    info: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@in_float32
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products along `dim`."""
    return (x.conj() * y).sum(dim)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products along `dim`."""
    return input.cross(other, dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)


def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower L with L @ L.mH == input, or its transpose."""
    return input.cholesky(upper)


def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> CheckedFactor:
    """`cholesky`, and for each matrix the order of a leading minor that is not positive, or 0."""
    L, info = _C._cholesky_ex(input.mH if upper else input)
    if check_errors:
        check_info("cholesky_ex", info, "not positive-definite")
    return CheckedFactor(L.mH if upper else L, info)


def _are_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or B.shape == A.shape[:-1]


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X == B, or X @ A == B. B may be a vector for each matrix."""
    if not left:
        return solve(A.mT, B.mT).mT
    if _are_vectors(A, B):
        return _C._solve(A, B.unsqueeze(-1)).squeeze(-1)
    return _C._solve(A, B)


def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> CheckedSolution:
    """`solve`, and the status of `lu_factor_ex`. A singular matrix gives inf and NaN."""
    LU, pivots, info = lu_factor_ex(A)
    if check_errors:
        check_info("solve_ex", info, "singular")
    if left and _are_vectors(A, B):
        return CheckedSolution(lu_solve(LU, pivots, B.unsqueeze(-1)).squeeze(-1), info)
    return CheckedSolution(lu_solve(LU, pivots, B, left=left), info)


def inv_ex(A: Tensor, *, check_errors: bool = False) -> CheckedInverse:
    """`inv` in the manner of `solve_ex`."""
    identity = _C.eye(A.size(-1), dtype=A.dtype, device=A.device).expand_as(A)
    return CheckedInverse(*solve_ex(A, identity, check_errors=check_errors))


def _as_square(op: str, A: Tensor, leading: int) -> Tensor:
    rows, columns = A.shape[:leading].numel(), A.shape[leading:].numel()
    if rows != columns:
        raise RuntimeError(
            f"linalg.{op}: got {list(A.shape)}; its first {leading} dimensions must hold as many "
            "values as the others"
        )
    return A.reshape(rows, columns)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse for `tensordot(..., A, dims=ind)`."""
    if ind < 1:
        raise RuntimeError(f"linalg.tensorinv: got {ind=}; pass 1 or more")
    return inv(_as_square("tensorinv", A, ind)).reshape(A.shape[ind:] + A.shape[:ind])


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """X with tensordot(A, X, X.ndim) == B, once A's `dims` are moved to its end."""
    if dims is not None:
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    return solve(_as_square("tensorsolve", A, B.ndim), B.flatten()).reshape(A.shape[B.ndim :])


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Like solve, with only the upper or lower triangle of A."""
    if left:
        return _C._solve_triangular(A, B, upper, unitriangular)
    return _C._solve_triangular(A.mT, B.mT, not upper, unitriangular).mT


def _in_lower_triangle(A: Tensor, UPLO: str) -> Tensor:
    check_choice("eigh", "UPLO", UPLO.upper(), "L", "U")
    return A if UPLO.upper() == "L" else A.mH


def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """Ascending eigenvalues and eigenvectors of the symmetric matrix with that triangle of A."""
    return Eigen(*_C._eigh(_in_lower_triangle(A, UPLO)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of eigh."""
    return _C._eigvalsh(_in_lower_triangle(A, UPLO))


def qr(A: Tensor, mode: str = "reduced") -> QR:
    """An orthonormal Q and an upper triangular R with Q @ R == A. With "r", Q is empty."""
    check_choice("qr", "mode", mode, "reduced", "complete", "r")
    q, r = _C._qr(A, mode == "complete")
    return QR(A.new_empty(0) if mode == "r" else q, r)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """U, descending S and Vh with U @ diag(S) @ Vh == A."""
    return SVD(*_C._svd(A, full_matrices))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    return _C._svdvals(A)


def _cutoff(A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """The size up to which the singular values of each matrix count as zero."""
    absolute = _C.as_tensor(0 if atol is None else atol, values.dtype, A.device).unsqueeze(-1)
    if rtol is None:
        relative = (absolute <= 0) * values.new_tensor(_default_rtol(A))
    else:
        relative = _C.as_tensor(rtol, values.dtype, A.device).unsqueeze(-1)
    return absolute.maximum(relative * values[..., :1])


def _default_rtol(A: Tensor) -> float:
    return _types.finfo(A.dtype).eps * max(A.shape[-2:], default=0)


def _mirrored(A: Tensor) -> Tensor:
    """The symmetric matrix with A's lower triangle. As in eigh, both triangles get a gradient."""
    fixed = A.detach()
    return fixed.tril() + fixed.tril(-1).mH + (A - fixed).where(fixed.isfinite(), 0)


def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero."""
    A, rtol = _mirrored(A) if hermitian else A, rtol if rcond is None else rcond
    if isinstance(atol, Tensor) or isinstance(rtol, Tensor):
        # Each matrix is scaled so that its cutoff is 1. The floor keeps it finite.
        cutoff = _cutoff(A, svdvals(A.detach()), atol, rtol).unsqueeze(-1)
        scale = cutoff.clamp_min(
            _types.finfo(A.dtype).eps ** 2 * A.detach().norm(2, (-2, -1), True)
        )
        scale = scale.masked_fill(scale == 0, 1)
        return _C._pinv(A / scale, 1, 0) / scale
    return _C._pinv(A, atol or 0, (0 if atol else _default_rtol(A)) if rtol is None else rtol)


def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values exceed max(atol, rtol * the largest). `tol` is an older `atol`."""
    values = svdvals(_mirrored(A.detach()) if hermitian else A.detach())
    return (values > _cutoff(A, values, *((atol, rtol) if tol is None else (tol, 0)))).sum(-1)


def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest X that minimises the norm of A @ X - B. The SVD serves for every `driver`."""
    check_choice("lstsq", "driver", driver, None, "gels", "gelsy", "gelsd", "gelss")
    if A.dtype != B.dtype and not _C._get_autocast(A.device.type)[0]:
        raise RuntimeError(f"linalg.lstsq: got {A.dtype} and {B.dtype}; pass one dtype")
    A, B, are_vectors = widened(A), widened(B), _are_vectors(A, B)
    columns = B.unsqueeze(-1) if are_vectors else B
    U, values, Vh = svd(A.detach(), full_matrices=False)
    is_kept, nothing = values > _cutoff(A, values, None, rcond), values.new_empty(0)
    is_determined = (
        driver in ("gels", "gelsd", "gelss")
        and A.size(-2) > A.size(-1)
        and _C._all_samples(is_kept).all()
    )
    with without_autocast(A.device.type):
        if is_differentiated(A):  # the SVD has no gradient where singular values repeat
            X = pinv(A, rcond) @ columns
        else:
            X = Vh.mH @ (values.reciprocal().where(is_kept, 0).unsqueeze(-1) * (U.mH @ columns))
        residuals = (A @ X - columns).abs().square().sum(-2) if is_determined else nothing
    return LeastSquares(
        X.squeeze(-1) if are_vectors else X,
        residuals,
        is_kept.sum(-1),
        values if driver in ("gelsd", "gelss") else nothing,
    )


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each value a row of its first N powers, from 0 up."""
    x = _C.atleast_1d(x)
    count = x.size(-1) if N is None else N
    if count < 2:
        raise RuntimeError(f"linalg.vander: got N={count}; pass 2 or more")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return _C.cat([_C.ones_like(powers[..., :1]), powers], -1)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    if len(tensors) < 2 or any(x.ndim != 2 for x in tensors[1:-1]):
        raise RuntimeError(
            "linalg.multi_dot: pass two tensors or more, with matrices between the ends"
        )
    first, last = tensors[0], tensors[-1]
    sides = [
        len(first) if first.ndim > 1 else 1,
        *map(len, tensors[1:]),
        last.size(-1) if last.ndim > 1 else 1,
    ]

    @functools.cache
    def cheapest(begin: int, end: int) -> tuple[int, int]:
        """The multiplications that tensors[begin:end] take, and where to cut them."""
        costs = [
            (
                cheapest(begin, cut)[0]
                + cheapest(cut, end)[0]
                + sides[begin] * sides[cut] * sides[end],
                cut,
            )
            for cut in range(begin + 1, end)
        ]
        return min(costs, default=(0, begin))

    def product(begin: int, end: int) -> Tensor:
        cut = cheapest(begin, end)[1]
        return tensors[begin] if cut == begin else product(begin, cut) @ product(cut, end)

    return product(0, len(tensors))


_out.accept_out({globals()[name] for name in __all__})
_overrides.make_overridable(globals(), __all__)
