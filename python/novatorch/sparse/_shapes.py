"""Ops that move the entries of sparse tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.sparse import _entries
from novatorch.sparse._entries import COO, CSR, Entries, is_sparse
from novatorch.sparse._layouts import in_format, like, transposed


def _dim(dim: int, count: int) -> int:
    if not -count <= dim < count:
        raise IndexError(f"dimension {dim} is out of range for a tensor of {count} dimensions")
    return dim % count


def _with_size(shape: Sequence[int], dim: int, *sizes: int) -> tuple[int, ...]:
    return *shape[:dim], *sizes, *shape[dim + 1 :]


def permute(input: Tensor, *order: Any, dims: Sequence[int] = ()) -> Tensor:
    given = dims or (order if len(order) != 1 or isinstance(order[0], int) else order[0])
    dims, entries = [_dim(d, input.ndim) for d in given], _entries.terms(input)
    count = len(entries.indices)
    if sorted(dims) != list(range(input.ndim)) or any(d >= count for d in dims[:count]):
        raise RuntimeError(
            f"permute: got {list(given)}; name each dimension once, and the {count} sparse ones "
            "first"
        )
    values = entries.values.permute(0, *(d - count + 1 for d in dims[count:]))
    shape = [input.size(d) for d in dims]
    if dims[:count] == list(range(count)):
        return entries._replace(shape=shape).pack(values)
    if entries.format >= CSR:
        return transposed(entries)._replace(shape=shape).pack(values)
    return Entries(entries.indices[dims[:count]], values, shape).pack()


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    dims = list(range(input.ndim))
    dims[_dim(dim0, input.ndim)], dims[_dim(dim1, input.ndim)] = dim1, dim0
    return permute(input, dims)


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: got a tensor {list(input.shape)}; pass at most 2 dimensions")
    return permute(input, range(input.ndim)[::-1])


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    dim, entries = _dim(dim, input.ndim), _entries.terms(input)
    size, count = input.size(dim), len(entries.indices)
    index = index.to(input.device, novatorch.int64).flatten()
    if ((index < -size) | (index >= size)).any():
        raise IndexError(f"index_select: an index is out of range for a dimension of size {size}")
    index, shape = index.where(index >= 0, index + size), _with_size(input.shape, dim, len(index))
    if dim >= count:
        return entries._replace(shape=shape).pack(
            entries.values.index_select(dim - count + 1, index)
        )
    places, picks = _entries.matches(entries.indices[dim], index)
    chosen = entries.chosen(picks)
    chosen.indices[dim] = places
    return like(chosen._replace(shape=shape).pack(), input)


def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return index_select(input, dim, novatorch.arange(start, start + length, device=input.device))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """It is dense if no sparse dimension is left."""
    dim, entries = _dim(dim, input.ndim), _entries.terms(input)
    count, shape = len(entries.indices), _with_size(input.shape, dim)
    if not -input.size(dim) <= index < input.size(dim):
        raise IndexError(f"index {index} is out of range for a dimension of size {input.size(dim)}")
    if dim >= count:
        return entries._replace(shape=shape).pack(entries.values.select(dim - count + 1, index))
    chosen = entries.chosen((entries.indices[dim] == index % input.size(dim)).nonzero()[:, 0])
    if count == 1:
        return chosen.values.sum(0, dtype=input.dtype)
    others = [d for d in range(count) if d != dim]
    return Entries(chosen.indices[others], chosen.values, shape).pack()


def subscript(input: Tensor, key: Any) -> Tensor:
    """Integers, and whole slices before or between them."""
    dim = 0
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice) and item == slice(None):
            dim += 1
        elif isinstance(item, int) or (isinstance(item, Tensor) and item.ndim == 0):
            input = input.select(dim, operator.index(item))
        else:
            raise NotImplementedError(
                "a sparse tensor is indexed only by integers; use index_select or narrow_copy, or "
                "call to_dense() first"
            )
    return input


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    dim, entries = _dim(dim, input.ndim + 1), _entries.terms(in_format(input, COO))
    indices, values = entries.indices, entries.values
    if dim <= len(indices):
        indices = novatorch.cat([indices[:dim], indices.new_zeros(1, len(values)), indices[dim:]])
    else:
        values = values.unsqueeze(dim - len(indices) + 1)
    shape = *input.shape[:dim], 1, *input.shape[dim:]
    return Entries(indices, values, shape, entries.format).pack()


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    first = tensors[0]
    dim = _dim(dim, first.ndim)
    if not all(
        is_sparse(x)
        and x.sparse_dim() == first.sparse_dim()
        and _with_size(x.shape, dim) == _with_size(first.shape, dim)
        for x in tensors
    ):
        raise RuntimeError(
            f"cat: all tensors must be sparse in the same dimensions, and of the same size but for "
            f"dimension {dim}"
        )
    count, total, done = first.sparse_dim(), sum(x.size(dim) for x in tensors), 0
    all_indices, all_values = [], []
    for x in tensors:
        indices, values = _entries.terms(x)[:2]
        if dim < count:
            indices = (
                indices + indices.new_tensor([done * (d == dim) for d in range(count)])[:, None]
            )
        else:
            padding = *[0, 0] * (x.ndim - 1 - dim), done, total - done - x.size(dim)
            values = novatorch.nn.functional.pad(values, padding)
        all_indices.append(indices)
        all_values.append(values)
        done += x.size(dim)
    shape = _with_size(first.shape, dim, total)
    return like(
        Entries(novatorch.cat(all_indices, 1), novatorch.cat(all_values), shape).pack(), first
    )


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([x.unsqueeze(dim) for x in tensors], dim)
