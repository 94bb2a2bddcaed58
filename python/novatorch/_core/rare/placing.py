"""Writes by index and into views, and reductions over segments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import novatorch
from novatorch import _C, Tensor
from novatorch._core.rare.views import _slice

__all__ = [
    "as_strided_scatter",
    "diagonal_scatter",
    "index_reduce",
    "nonzero_static",
    "put",
    "segment_reduce",
    "select_scatter",
    "slice_scatter",
]


def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put` in place."""
    if index.dtype != novatorch.int64 or source.dtype != input.dtype:
        raise RuntimeError(
            f"put: got an index of {index.dtype} and a source of {source.dtype}; "
            f"pass int64 and {input.dtype}"
        )
    if index.numel() != source.numel():
        raise IndexError(f"put: got {index.numel()} positions for {source.numel()} values")
    for operand in (index, source):
        _C._check_apart("put_", input, operand)
    if not input.is_contiguous():
        return input.copy_(put(input, index, source, accumulate))
    input.view(input.numel()).index_put_([index.flatten()], source.flatten(), accumulate)
    return input


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes or adds `source` at those positions, which are counted in row-major order."""
    return put_(input.clone(memory_format=novatorch.contiguous_format), index, source, accumulate)


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """The "prod", "mean", "amax" or "amin" of the slices that `index` sends to each along `dim`."""
    if reduce not in ("prod", "mean", "amax", "amin"):
        raise RuntimeError(f"index_reduce: got {reduce=}; pass 'prod', 'mean', 'amax' or 'amin'")
    target, slices = (_C.atleast_1d(x).movedim(dim, -1) for x in (input, source))
    if index.ndim > 1 or slices.size(-1) != index.numel():
        raise IndexError(
            f"index_reduce: got an index {list(index.shape)} for the source "
            f"{list(source.shape)}; pass a vector with a position for each slice"
        )
    if slices.shape[:-1] != target.shape[:-1]:
        raise RuntimeError(
            f"index_reduce: got a source {list(source.shape)} for the tensor "
            f"{list(input.shape)}; their sizes may differ only in dimension {dim}"
        )
    places = index.expand(slices.shape).movedim(-1, dim)
    return input.scatter_reduce(dim, places, source, reduce, include_self=include_self)


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The "sum", "mean", "max", "min" or "prod" of each run of slices along `axis`."""
    neutral = {"sum": 0, "mean": 0, "max": -math.inf, "min": math.inf, "prod": 1}
    if offsets is None and lengths is not None:
        offsets = _C.pad(lengths.cumsum(-1), [1, 0])
    if offsets is None or offsets.ndim - 1 not in (axis, axis + data.ndim) or reduce not in neutral:
        raise RuntimeError(
            f"segment_reduce: pass one of {', '.join(neutral)}, and lengths or offsets whose "
            "last dimension is `axis`"
        )
    counts, total, axis = offsets.diff(), data.size(axis), offsets.ndim - 1
    if lengths is not None and not unsafe and ((counts < 0) | (offsets[..., -1:] != total)).any():
        raise RuntimeError(f"segment_reduce: the lengths must be 0 or more, and add up to {total}")
    # The slices before the first offset and after the last go to two segments that are dropped.
    positions = _C.arange(total, device=data.device).expand(*offsets.shape[:-1], total)
    segments = _C.searchsorted(offsets.long(), positions, right=True)
    trailing = (..., *[None] * (data.ndim - offsets.ndim))
    shape = *data.shape[:axis], counts.size(-1) + 2, *data.shape[axis + 1 :]
    start = data.new_full(shape, neutral[reduce] if initial is None else initial)
    kind = {"mean": "sum", "max": "amax", "min": "amin"}.get(reduce, reduce)
    reduced = start.scatter_reduce(axis, segments[trailing].expand_as(data), data, kind)
    reduced = reduced.narrow(axis, 1, counts.size(-1))
    if reduce != "mean":
        return reduced
    return reduced / (counts if initial is None else counts.clamp_min(1))[trailing]


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and rows of `fill_value` if it has fewer."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: got {size=}; pass 0 or more")
    found = input.nonzero()[:size]
    return _C.cat([found, found.new_full((size - len(found), input.ndim), fill_value)])


def _write(op: str, view: Tensor, src: Tensor) -> None:
    if view.shape != src.shape:
        raise RuntimeError(f"{op}: got src {list(src.shape)} for a view {list(view.shape)}")
    view.copy_(src)


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy whose `select(dim, index)` is `src`."""
    result = input.clone()
    _write("select_scatter", result.select(dim, index), src)
    return result


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy whose slice start:end:step along `dim` is `src`."""
    result = input.clone()
    _write("slice_scatter", _slice(result, dim, start, end, step), src)
    return result


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy whose `diagonal(offset, dim1, dim2)` is `src`."""
    result = input.clone()
    _write("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> Tensor:
    """A copy whose `as_strided(size, stride, storage_offset)` is `src`."""
    # The strides and the offset address the storage, so all of that is copied.
    count, offset = _C._storage_bytes(input) // input.itemsize, input.storage_offset()
    memory = input.as_strided([count], [1], 0).clone()
    start = offset if storage_offset is None else storage_offset
    _write("as_strided_scatter", memory.as_strided(size, stride, start), src)
    return memory.as_strided(input.shape, input.stride(), offset)
