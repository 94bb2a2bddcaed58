"""The older, top-level spellings of `linalg`, and rarer products."""

from __future__ import annotations

from typing import Any, NamedTuple

from novatorch import _C, Tensor, linalg
from novatorch.linalg._reflections import geqrf, ormqr
from novatorch.linalg._triangular import lu_unpack

__all__ = [
    "addbmm",
    "chain_matmul",
    "cholesky_inverse",
    "geqrf",
    "lu",
    "lu_solve",
    "lu_unpack",
    "orgqr",
    "ormqr",
    "qr",
    "svd",
    "triangular_solve",
    "vander",
]


class SingularValues(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2).sum(0)."""
    if batch1.ndim != 3 or batch2.ndim != 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(
            f"addbmm: got {list(batch1.shape)} and {list(batch2.shape)}; "
            "pass [batch, n, m] and [batch, m, p]"
        )
    return input.addmm(
        batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha
    )


def chain_matmul(*matrices: Tensor) -> Tensor:
    """linalg.multi_dot of one matrix or more."""
    if not matrices or any(x.ndim != 2 for x in matrices):
        raise RuntimeError("chain_matmul: pass one matrix or more")
    return linalg.multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    return _C.eye(input.size(-1), dtype=input.dtype, device=input.device).cholesky_solve(
        input, upper
    )


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """linalg.lu_factor, or with `get_infos`, linalg.lu_factor_ex."""
    return tuple(linalg.lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """linalg.lu_solve, with the right-hand side first."""
    return linalg.lu_solve(LU_data, LU_pivots, b)


def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """linalg.householder_product."""
    return linalg.householder_product(input, input2)


def qr(input: Tensor, some: bool = True) -> Any:
    """linalg.qr, which is complete unless `some` is set."""
    return linalg.qr(input, "reduced" if some else "complete")


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularValues:
    """linalg.svd, with V in place of Vh. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        u, s, vh = linalg.svd(input, not some)
        return SingularValues(u, s, vh.mH)
    u, v = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
    return SingularValues(u, linalg.svdvals(input), v)


def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """linalg.solve_triangular of A or of its transpose, and a copy of A."""
    x = linalg.solve_triangular(
        A.mT if transpose else A, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return TriangularSolution(x, A.expand(*x.shape[:-2], -1, -1).clone())


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of N powers for each value of a vector, by default from the highest down to 0."""
    count = x.numel() if N is None else N
    if x.ndim != 1 or count < 0:
        raise RuntimeError(f"vander: got x {list(x.shape)} and {N=}; pass a vector, and 0 or more")
    powers = linalg.vander(x, N=max(count, 2))[:, :count]
    return powers.contiguous() if increasing else powers.flip(1)
