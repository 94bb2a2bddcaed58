"""Reductions over only those values at which a mask is true."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor

__all__ = ["mean", "std", "sum", "var"]

Dims = int | Sequence[int] | None


def sum(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: novatorch.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum, which is 0 where the mask leaves nothing."""
    kept = input if mask is None else input.masked_fill(~mask.bool(), 0)
    return kept.sum(dim, keepdim, dtype=dtype)


def _count(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor | None) -> Tensor:
    mask = input.new_ones((), dtype=novatorch.bool) if mask is None else mask.bool()
    return mask.expand(input.shape).sum(dim, keepdim)


def _wide(input: Tensor, dtype: novatorch.dtype | None) -> tuple[Tensor, novatorch.dtype]:
    """The input in at least float32, since 16 bits hold no large sum, and the result's dtype."""
    dtype = dtype or (input.dtype if input.is_floating_point() else novatorch.float32)
    return input.to(novatorch.promote_types(dtype, novatorch.float32)), dtype


def mean(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: novatorch.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean, which is NaN where the mask leaves nothing."""
    values, dtype = _wide(input, dtype)
    total = sum(values, dim, keepdim=keepdim, mask=mask)
    return (total / _count(input, dim, keepdim, mask)).to(dtype)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: novatorch.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance, by default divided by one less than the count."""
    if unbiased is not None and correction is not None:
        raise ValueError("masked.var: pass unbiased or correction, not both")
    correction = int(unbiased is not False) if correction is None else correction
    values, dtype = _wide(input, dtype)
    deviations = values - mean(values, dim, keepdim=True, mask=mask)
    if mask is not None:  # before squaring, so that a hidden NaN stays out of the gradient
        deviations = deviations.masked_fill(~mask.bool(), 0)
    count = (_count(input, dim, keepdim, mask) - correction).clamp(min=0)
    return (deviations.square().sum(dim, keepdim) / count).to(dtype)


def std(input: Tensor, dim: Dims = None, unbiased: bool | None = None, **options: Any) -> Tensor:
    """The square root of `var`."""
    return var(input, dim, unbiased, **options).sqrt()
