"""The norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.linalg._checks import check_choice

Dims = int | Sequence[int] | None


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
    check_choice("matrix_norm", "ord", ord, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    matrices = input.to(dtype=dtype).movedim(dim, (-2, -1))
    if isinstance(ord, str):
        norms = matrices.norm(dim=(-2, -1)) if ord == "fro" else _C._svdvals(matrices).sum(-1)
    else:
        sizes = (
            _C._svdvals(matrices)
            if abs(ord) == 2
            else matrices.norm(1, -2 if abs(ord) == 1 else -1)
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


def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The `p`-norm of each matrix times that of its inverse, by default with the 2-norm."""
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(A.inverse(), p)
    values = _C._svdvals(A)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
