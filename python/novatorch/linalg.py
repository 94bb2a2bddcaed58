"""Linear algebra. Factorisations and solvers compute on the host, in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from novatorch import _C
from novatorch._C import det, matmul, matrix_exp, matrix_power, slogdet
from novatorch._C import inverse as inv
from novatorch._core import _types
from novatorch._core._precision import in_float32, widened
from novatorch._core._tensor import Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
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
    "solve_triangular",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]

LinAlgError = RuntimeError
Dims = int | Sequence[int] | None


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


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


def _check_choice(op: str, name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"linalg.{op}: got {name}={value!r}; pass one of {choices}")


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: _types.dtype | None = None,
) -> Tensor:
    """The `ord`-norm of the values along `dim`, by default of them all."""
    return x.norm(ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: _types.dtype | None = None,
) -> Tensor:
    """The "fro", "nuc", 1, 2 or inf norm of each matrix. Negative orders take the minimum."""
    _check_choice("matrix_norm", "ord", ord, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    matrices = input.to(dtype=dtype).movedim(dim, (-2, -1))
    if isinstance(ord, str):
        norms = matrices.norm(dim=(-2, -1)) if ord == "fro" else svdvals(matrices).sum(-1)
    else:
        sizes = (
            svdvals(matrices) if abs(ord) == 2 else matrices.norm(1, -2 if abs(ord) == 1 else -1)
        )
        largest = sizes.amax if sizes.size(-1) else sizes.sum  # 0 for an empty matrix
        norms = largest(-1) if ord > 0 else sizes.amin(-1)
    return norms[..., None, None].movedim((-2, -1), dim) if keepdim else norms


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: _types.dtype | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """vector_norm along one dimension, or matrix_norm along two."""
    dim, keepdim = axis if dim is None else dim, keepdim or keepdims
    dims = [dim] if isinstance(dim, int) else list(range(input.ndim) if dim is None else dim)
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if len(dims) == 2:
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    if len(dims) != 1 or isinstance(ord, str):
        raise RuntimeError(f"linalg.norm: got ord={ord!r} for dims {dims}; pass a vector or matrix")
    return vector_norm(input, ord, dims, keepdim, dtype=dtype)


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
    """The lower L with L @ L.mT == input, or its transpose."""
    return input.cholesky(upper)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X == B, or X @ A == B. B may be a vector for each matrix."""
    if not left:
        return solve(A.mT, B.mT).mT
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return _C._solve(A, B.unsqueeze(-1)).squeeze(-1)
    return _C._solve(A, B)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Like solve, with only the upper or lower triangle of A."""
    if left:
        return _C._solve_triangular(A, B, upper, unitriangular)
    return _C._solve_triangular(A.mT, B.mT, not upper, unitriangular).mT


def _in_lower_triangle(A: Tensor, UPLO: str) -> Tensor:
    _check_choice("eigh", "UPLO", UPLO.upper(), "L", "U")
    return A if UPLO.upper() == "L" else A.mT


def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """Ascending eigenvalues and eigenvectors of the symmetric matrix with that triangle of A."""
    return Eigen(*_C._eigh(_in_lower_triangle(A, UPLO)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of eigh."""
    return _C._eigvalsh(_in_lower_triangle(A, UPLO))


def qr(A: Tensor, mode: str = "reduced") -> QR:
    """An orthonormal Q and an upper triangular R with Q @ R == A. With "r", Q is empty."""
    _check_choice("qr", "mode", mode, "reduced", "complete", "r")
    q, r = _C._qr(A, mode == "complete")
    return QR(A.new_empty(0) if mode == "r" else q, r)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """U, descending S and Vh with U @ diag(S) @ Vh == A."""
    return SVD(*_C._svd(A, full_matrices))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    return _C._svdvals(A)


def _tolerances(A: Tensor, atol: float | None, rtol: float | None) -> tuple[float, float]:
    if rtol is None:
        rtol = 0.0 if atol else _types.finfo(A.dtype).eps * max(A.shape[-2:], default=0)
    return atol or 0.0, rtol


def _mirrored(A: Tensor) -> Tensor:
    """The symmetric matrix with A's lower triangle. As in eigh, both triangles get a gradient."""
    fixed = A.detach()
    return fixed.tril() + fixed.tril(-1).mT + (A - fixed).where(fixed.isfinite(), 0)


def pinv(
    A: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero."""
    return _C._pinv(
        _mirrored(A) if hermitian else A, *_tolerances(A, atol, rtol if rcond is None else rcond)
    )


def matrix_rank(
    A: Tensor, *, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Tensor:
    """How many singular values exceed max(atol, rtol * the largest)."""
    values = svdvals(_mirrored(A.detach()) if hermitian else A.detach())
    atol, rtol = _tolerances(A, atol, rtol)
    return (values > (rtol * values[..., :1]).clamp_min(atol)).sum(-1)


def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest X that minimises the norm of A @ X - B. The SVD serves for every `driver`."""
    if not (A.is_floating_point() and B.is_floating_point()):
        raise RuntimeError(f"linalg.lstsq: got {A.dtype} and {B.dtype}; pass real floats")
    A = widened(A)
    _check_choice("lstsq", "driver", driver, None, "gels", "gelsy", "gelsd", "gelss")
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    columns = B.unsqueeze(-1) if are_vectors else B
    wide, rtol = A.double(), _tolerances(A, None, rcond)[1]
    X, values, nothing = (
        pinv(wide, rtol=rtol) @ columns.double(),
        svdvals(wide.detach()),
        A.new_empty(0),
    )
    rank = (values > rtol * values[..., :1]).sum(-1)
    is_determined = A.size(-2) > A.size(-1) and bool((rank == A.size(-1)).all())
    has_residuals = is_determined and driver in ("gels", "gelsd", "gelss")
    return LeastSquares(
        (X.squeeze(-1) if are_vectors else X).to(A.dtype),
        (wide @ X - columns).square().sum(-2).to(A.dtype) if has_residuals else nothing,
        rank,
        values.to(A.dtype) if driver in ("gelsd", "gelss") else nothing,
    )


def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The `p`-norm of each matrix times that of its inverse, by default with the 2-norm."""
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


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
