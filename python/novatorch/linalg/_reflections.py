"""QR in LAPACK's compact form: R above the diagonal, and Householder reflections below it."""

from __future__ import annotations

from typing import NamedTuple

import numpy

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.linalg._checks import on_host


class Reflections(NamedTuple):
    a: Tensor
    tau: Tensor


def geqrf(input: Tensor) -> Reflections:
    """The compact form, and the scale of each reflection. It has no gradient."""
    transposed, scales = numpy.linalg.qr(on_host("geqrf", input, square=False), mode="raw")
    return Reflections(input.new_tensor(transposed).mT, input.new_tensor(scales))


def _reflect(op: str, A: Tensor, tau: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    """Q @ B or Q.mH @ B, where Q is the product of the reflections I - tau v v^H."""
    count = tau.size(-1)
    if tau.shape[:-1] != A.shape[:-2] or count > min(A.shape[-2:]):
        raise RuntimeError(
            f"{op}: got tau {list(tau.shape)} for input {list(A.shape)}; pass what geqrf gives"
        )
    V = A[..., :count].tril(-1) + _C.eye(A.size(-2), count, dtype=A.dtype, device=A.device)
    # Q is I - V T V^H, where the upper triangular T has the inverse diag(1 / tau) + triu(V^H V, 1).
    scales = tau.unsqueeze(-1)
    T = _C._solve_triangular(scales * (V.mH @ V), tau.diag_embed(), True, True)
    return B - V @ ((T.mH if adjoint else T) @ (V.mH @ B))


def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of Q, from the results of `geqrf`."""
    if A.ndim < 2 or A.size(-2) < A.size(-1):
        raise RuntimeError(
            f"linalg.householder_product: got {list(A.shape)}; pass matrices that are not wide"
        )
    columns = _C.eye(A.size(-2), A.size(-1), dtype=A.dtype, device=A.device)
    return _reflect("linalg.householder_product", A, tau, columns, adjoint=False)


def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """Q @ input3 or input3 @ Q, from the two results of `geqrf`. `transpose` puts Q.mH for Q."""
    if left:
        return _reflect("ormqr", input, input2, input3, transpose)
    return _reflect("ormqr", input, input2, input3.mH, not transpose).mH
