"""Pointwise ops and reductions of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core import _types
from novatorch.sparse import _entries
from novatorch.sparse._entries import COO, Entries, is_sparse
from novatorch.sparse._layouts import in_format, like

Dims = int | Sequence[int] | None


def on_values(name: str, *, is_linear: bool = False) -> Callable[..., Tensor]:
    """The sparse form of a method that takes zero to zero."""

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        entries = _entries.terms(input) if is_linear else _entries.distinct(input)
        return entries.pack(getattr(entries.values, name)(*args, **kwargs))

    return call


def _is_scalar(x: Any) -> bool:
    return not is_sparse(x) and getattr(x, "ndim", 0) == 0


def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    if not all(isinstance(x, Tensor) for x in (input, other)):
        raise RuntimeError(
            "add: a number cannot be added to a sparse tensor; call to_dense() first"
        )
    dtype = _C.result_type(input, other)
    if not is_sparse(input):
        input = input.expand(other.shape) if input.ndim < other.ndim else input
    other = other if alpha == 1 else other * alpha
    total = _C._sparse_add(input.to(dtype), other.to(dtype))
    if not is_sparse(total):
        return total
    is_ordered = COO not in (_entries.stored(input).format, _entries.stored(other).format)
    return like(total.coalesce() if is_ordered and total.is_sparse else total, input)


def add_to_dense(input: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    """In place, in a time that depends only on the entries."""
    if input.shape != other.shape or not novatorch.can_cast(other.dtype, input.dtype):
        raise RuntimeError(
            f"add_: a sparse {other.dtype} {list(other.shape)} cannot be added to a tensor of "
            f"{input.dtype} {list(input.shape)}"
        )
    entries = _entries.terms(other)
    values = (entries.values if alpha == 1 else entries.values * alpha).to(input.dtype)
    if not len(entries.indices):
        return input.add_(values.sum(0))
    return input.index_put_(tuple(entries.indices), values, accumulate=True)


def mul(input: Any, other: Any) -> Tensor:
    if not is_sparse(input):
        input, other = other, input
    if _is_scalar(other):
        entries = _entries.terms(input)
        return entries.pack(entries.values * other)
    if is_sparse(other):
        if input.shape != other.shape:
            raise RuntimeError(
                f"mul: got {list(input.shape)} and {list(other.shape)}; "
                "sparse tensors do not broadcast"
            )
        a, b = (_entries.distinct(_C._coalesce(x)) for x in (input, other))
        keys = (_entries.offsets_of(x.indices, x.shape) for x in (b, a))
        firsts, seconds = _entries.matches(*keys)
        common = a.chosen(firsts)._replace(format=a.format)
        return like(common.pack(common.values * b.values[seconds]), input)
    entries = _entries.terms(input)
    return entries.pack(
        entries.values * _entries.values_at(other.expand(input.shape), entries.indices)
    )


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not _is_scalar(other):
        raise RuntimeError("div: a sparse tensor can be divided only by a number or a 0-d tensor")
    return on_values("div", is_linear=not rounding_mode)(input, other, rounding_mode=rounding_mode)


def pow(input: Tensor, exponent: Any) -> Tensor:
    if not _is_scalar(exponent) or not exponent > 0:
        raise RuntimeError("pow: a sparse tensor takes only a positive number as its exponent")
    return on_values("pow")(input, exponent)


def _dims_of(x: Tensor, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    if not all(-x.ndim <= d < x.ndim for d in dims):
        raise IndexError(f"dimension {dim} is out of range for a tensor of {x.ndim} dimensions")
    return sorted({d % x.ndim for d in dims})


def summed(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _types.dtype | None = None
) -> Tensor:
    """`Tensor.sum`, whose result is sparse if dimensions are named."""
    entries = _entries.terms(input)
    if dim is None:
        return entries.values.sum(dtype=dtype)
    dims, count = _dims_of(input, dim), len(entries.indices)
    # The added dimension is summed too, since an empty list would stand for all.
    dense_dims = [d - count + 1 for d in dims if d >= count]
    values = entries.values[..., None].sum([*dense_dims, -1], True, dtype=dtype)[..., 0]
    kept = [d for d in range(input.ndim) if keepdim or d not in dims]
    shape = [1 if d in dims else input.size(d) for d in kept]
    indices = (
        entries.indices * entries.indices.new_tensor([d not in dims for d in range(count)])[:, None]
    )
    indices = indices[[d for d in kept if d < count]]
    total = Entries(indices, values.reshape(len(values), *shape[len(indices) :]), shape).pack()
    return like(total.coalesce(), input) if keepdim else total.coalesce()


def sum(input: Tensor, dim: Dims = None, dtype: _types.dtype | None = None) -> Tensor:
    """The sum over `dim`, by default over all. It is dense if no sparse dimension is left."""
    total = summed(input, dim, dtype=dtype)
    return total.to_dense() if is_sparse(total) and not total.sparse_dim() else total


def norm(
    input: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if keepdim or len(_dims_of(input, dim)) != input.ndim or (isinstance(p, str) and p != "fro"):
        raise NotImplementedError("norm: a sparse tensor has only the norm of all its values")
    return _entries.distinct(input).values.flatten().norm(p, dtype=dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: _types.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, at the stored positions."""
    entries = _entries.distinct(in_format(input, _entries.COALESCED))
    (dim,), count, values = (
        _dims_of(input, dim),
        len(entries.indices),
        entries.values.to(dtype=dtype),
    )
    if dim >= count:
        return entries.pack(values.log_softmax(dim - count + 1))
    lines = entries.indices.index_fill(0, entries.indices.new_tensor([dim]), 0)
    groups = _entries.offsets_of(lines, input.shape).unique(return_inverse=True)[1]
    places = groups.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    zeros = novatorch.zeros_like(values.detach())
    shifted = (
        values
        - zeros.scatter_reduce(0, places, values.detach(), "amax", include_self=False)[groups]
    )
    return entries.pack(shifted - zeros.index_add(0, groups, shifted.exp())[groups].log())


def softmax(input: Tensor, dim: int, *, dtype: _types.dtype | None = None) -> Tensor:
    """The softmax over the stored entries along `dim`. The others count as minus infinity."""
    return on_values("exp")(log_softmax(input, dim, dtype=dtype))
