"""The LU factorisation, and the solver that reuses it."""

from __future__ import annotations

from typing import Any, NamedTuple

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES
from novatorch.autograd import Function
from novatorch.linalg._checks import check_info, is_differentiated


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class Factors(NamedTuple):
    LU: Tensor
    pivots: Tensor


class CheckedFactors(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def _solve_lower(LU: Tensor, B: Tensor) -> Tensor:
    return _C._solve_triangular(LU, B, False, True)


def _solve_upper(LU: Tensor, B: Tensor) -> Tensor:
    return _C._solve_triangular(LU, B, True, False)


def _solve_lower_adjoint(LU: Tensor, B: Tensor) -> Tensor:
    return _C._solve_triangular(LU.mH, B, True, True)


def _solve_upper_adjoint(LU: Tensor, B: Tensor) -> Tensor:
    return _C._solve_triangular(LU.mH, B, False, False)


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    rank = min(LU.shape[-2:])
    ones = _C.eye(LU.size(-2), rank, dtype=LU.dtype, device=LU.device)
    return LU[..., :rank].tril(-1) + ones, LU[..., :rank, :].triu()


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    """Where each row of L @ U lies in A, as a column. Row i was swapped with pivots[i] in turn."""
    order = _C.arange(rows, device=pivots.device).repeat(*pivots.shape[:-1], 1)
    for i, other in enumerate((pivots.long() - 1).unsqueeze(-1).unbind(-2)):
        pair = _C.cat([_C.full_like(other, i), other], -1)
        order = order.scatter(-1, pair, order.gather(-1, pair.flip(-1)))
    return order.unsqueeze(-1)


def _rows_in(B: Tensor, order: Tensor) -> Tensor:
    shape = _C.broadcast_tensors([B, order])[0].shape
    return B.expand(shape).gather(-2, order.expand(shape))


class _SquareFactors(Function):
    """Gives a history to the factors of a square matrix whose rows are in order."""

    @staticmethod
    def forward(ctx: Any, A: Tensor, LU: Tensor) -> Tensor:
        LU = LU.clone()
        ctx.save_for_backward(LU)
        ctx.save_for_forward(LU)
        return LU

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Any) -> Tensor:
        (LU,) = ctx.saved_tensors
        L, U = _triangles(LU)
        middle = _solve_upper_adjoint(LU, _solve_lower(LU, tangent).mH).mH
        return L @ middle.tril(-1) + middle.triu() @ U

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (LU,) = ctx.saved_tensors
        L, U = _triangles(LU)
        middle = (L.mH @ gradient.tril(-1)).tril(-1) + (gradient.triu() @ U.mH).triu()
        return _solve_upper(LU, _solve_lower_adjoint(LU, middle).mH).mH, None


def _with_history(A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    rows, columns = A.shape[-2:]
    rank, A = min(rows, columns), _rows_in(A, _row_order(pivots, rows))
    square = _SquareFactors.apply(A[..., :rank, :rank], LU[..., :rank, :rank])
    if rows <= columns:
        return _C.cat([square, _solve_lower(square, A[..., rank:])], -1)
    return _C.cat([square, _solve_upper_adjoint(square, A[..., rank:, :].mH).mH], -2)


def _without_pivoting(A: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    LU, rank = A.clone(), min(A.shape[-2:])
    info = A.new_zeros(A.shape[:-2], dtype=DTYPES["int32"])
    for k in range(rank):
        info.masked_fill_((info == 0) & (LU[..., k, k] == 0), k + 1)
        LU[..., k + 1 :, k] /= LU[..., k, k, None].clone()
        LU[..., k + 1 :, k + 1 :] -= LU[..., k + 1 :, k, None] * LU[..., k, None, k + 1 :]
    return LU, info.unsqueeze(-1) * 0 + _C.arange(1, rank + 1, device=A.device).int(), info


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> CheckedFactors:
    """`lu_factor`, and for each matrix the number of its first pivot that is zero, or 0."""
    LU, pivots, info = (_C._lu_factor if pivot else _without_pivoting)(A.detach())
    if check_errors:
        check_info("lu_factor", info, "singular; lu_factor_ex factors it all the same")
    return CheckedFactors(
        _with_history(A, LU, pivots) if is_differentiated(A) else LU, pivots, info
    )


def lu_factor(A: Tensor, *, pivot: bool = True) -> Factors:
    """L and U in one matrix, and the rows that were swapped, which count from 1."""
    return Factors(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PLU:
    """The matrices of `linalg.lu` from the results of `lu_factor`. The unwanted are empty."""
    P = L = U = LU_data.new_empty(0)
    if unpack_pivots:
        rows = LU_data.size(-2)
        P = (_row_order(LU_pivots, rows) == _C.arange(rows, device=P.device)).mT.to(P.dtype)
    return PLU(P, *(_triangles(LU_data) if unpack_data else (L, U)))


def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """A permutation P, a lower L with ones on its diagonal and an upper U with P @ L @ U == A."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2], unpack_pivots=pivot)


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """X with A @ X == B, or X @ A == B, from `lu_factor(A)`. `adjoint` puts A.mH for A."""
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    if pivots.dtype != DTYPES["int32"] or pivots.shape != LU.shape[:-1]:
        raise RuntimeError(
            f"linalg.lu_solve: got pivots of {pivots.dtype} {list(pivots.shape)} for LU "
            f"{list(LU.shape)}; pass what lu_factor gave for square matrices"
        )
    if not (adjoint or is_differentiated(LU, B)):
        return _C._lu_solve(LU, pivots, B)
    order = _row_order(pivots, LU.size(-1))
    if adjoint:
        return _rows_in(_solve_lower_adjoint(LU, _solve_upper_adjoint(LU, B)), order.argsort(-2))
    return _solve_upper(LU, _solve_lower(LU, _rows_in(B, order)))
