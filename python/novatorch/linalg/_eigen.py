"""The eigenvalues of matrices that need not be symmetric, from the LAPACK in NumPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES
from novatorch.autograd import Function
from novatorch.linalg._checks import on_host


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _computed(op: str, A: Tensor) -> list[Tensor]:
    try:
        found = getattr(numpy.linalg, op)(on_host(f"linalg.{op}", A))
    except numpy.linalg.LinAlgError as error:
        raise RuntimeError(f"linalg.{op}: {error}") from None
    dtype = _C.promote_types(A.dtype, DTYPES["complex64"])
    return [A.new_tensor(part, dtype=dtype) for part in (found if op == "eig" else [found])]


class _Eig(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = _computed("eig", A)
        ctx.save_for_backward(values, vectors)
        ctx.is_real = not A.is_complex()
        return values, vectors

    @staticmethod
    def backward(ctx: Any, values_gradient: Tensor, vectors_gradient: Tensor) -> Tensor:
        values, V = ctx.saved_tensors
        turning = V.mH @ vectors_gradient
        # A vector's length is fixed, so the part of its gradient along itself has no effect.
        turning = turning - V.mH @ (V * turning.diagonal(0, -2, -1).real.unsqueeze(-2))
        gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).conj()
        diagonal = _C.eye(V.size(-1), device=V.device) == 1
        turning = turning / gaps.masked_fill(diagonal | ((gaps == 0) & (turning == 0)), 1)
        middle = values_gradient.diag_embed().where(diagonal, turning)
        gradient = _C._solve(V.mH, middle @ V.mH)
        return gradient.real if ctx.is_real else gradient


def eig(A: Tensor) -> Eigen:
    """Complex eigenvalues in no order, and eigenvectors of length 1 as columns."""
    return Eigen(*_Eig.apply(A))


def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(A).eigenvalues if A.requires_grad else _computed("eigvals", A)[0]
