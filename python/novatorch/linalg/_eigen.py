"""The eigenvalues of matrices that need not be symmetric, from the LAPACK in NumPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES
from novatorch.autograd import Function
from novatorch.linalg._checks import is_differentiated, on_host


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


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal or where x is."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    is_zero = (_C.eye(x.size(-1), device=x.device) == 1) | ((gaps == 0) & (x == 0))
    return (x / gaps.masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


def _across(x: Tensor, V: Tensor) -> Tensor:
    """The columns of x, less what would change the lengths of those of V."""
    return x - V * (V.conj() * x).sum(-2, keepdim=True).real


class _Eig(Function):
    @staticmethod
    def forward(A: Tensor) -> tuple[Tensor, ...]:
        return tuple(_computed("eig", A))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)
        ctx.is_real = not inputs[0].is_complex()

    @staticmethod
    def backward(ctx: Any, values_gradient: Tensor, vectors_gradient: Tensor) -> Tensor:
        values, V = ctx.saved_tensors
        turning = _over_gaps(V.mH @ _across(vectors_gradient, V), values.conj())
        gradient = _C._solve(V.mH, (values_gradient.diag_embed() + turning) @ V.mH)
        return gradient.real if ctx.is_real else gradient

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> tuple[Tensor, Tensor]:
        values, V = ctx.saved_tensors
        middle = _C._solve(V, tangent.to(V.dtype) @ V)
        return middle.diagonal(0, -2, -1), _across(V @ _over_gaps(middle, values), V)

    @staticmethod
    def vmap(info: Any, in_dims: Any, A: Tensor) -> Any:
        return _Eig.apply(A.movedim(in_dims[0], 0)), (0, 0)


def eig(A: Tensor) -> Eigen:
    """Complex eigenvalues in no order, and eigenvectors of length 1 as columns."""
    return Eigen(*_Eig.apply(A))


def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    if is_differentiated(A) or _C._newest_level(A)[0]:
        return eig(A).eigenvalues
    return _computed("eigvals", A)[0]
