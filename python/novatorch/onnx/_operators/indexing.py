"""Reading and writing by index."""

from __future__ import annotations

from typing import Any

import numpy as np

import novatorch
from novatorch import Tensor
from novatorch._core._overrides import DisableTorchFunction
from novatorch.nn import functional as F
from novatorch.onnx._operators.building import (
    cast,
    composites,
    graph,
    op,
    ops,
    traced,
    tracer,
    translates,
)
from novatorch.onnx._operators.shapes import END
from novatorch.onnx._tracing import scattered


def _items(x: Tensor, key: Any) -> list[Any]:
    """The items of a subscript, with integer tensors for lists and masks, and no ellipsis."""
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list)
        and any(
            item is None or item is ... or isinstance(item, slice | list | tuple | Tensor)
            for item in key
        )
    )
    items: list[Any] = []
    for item in key if is_tuple else [key]:
        if isinstance(item, list | tuple | range | np.ndarray):
            item = novatorch.as_tensor(
                list(item) if isinstance(item, range) else item, device=x.device
            )
        if isinstance(item, bool) or (
            isinstance(item, Tensor) and item.dtype == novatorch.bool and not item.ndim
        ):
            raise NotImplementedError("a single bool as an index")
        is_mask = isinstance(item, Tensor) and item.dtype in (novatorch.bool, novatorch.uint8)
        items += item.nonzero().unbind(1) if is_mask else [item]
    at = next((index for index, item in enumerate(items) if item is ...), len(items))
    items[at : at + 1] = [slice(None)] * (
        x.ndim - sum(item is not None and item is not ... for item in items)
    )
    return items


def _like(result: Any, compute: Any, *operands: Any) -> Tensor:
    """A tensor for the edge, of which `compute` gives the real value."""
    with DisableTorchFunction():
        real = compute()
    return traced(result, real, *operands)


def _sliced(x: Tensor, axis: int, item: slice) -> Tensor:
    if item.start is None and item.stop is None and item.step is None:
        return x
    limits = [
        default if limit is None else limit
        for limit, default in zip((item.start, item.stop, item.step), (0, END, 1), strict=True)
    ]
    result = op("Slice", x, limits[:1], limits[1:2], [axis], limits[2:])
    y = _like(result, lambda: x[(slice(None),) * axis + (item,)], x, *limits)
    if source := max(
        (tracer().edge_of(limit).source for limit in limits if isinstance(limit, Tensor)),
        default=None,
    ):
        tracer().bind(y, result, max(source, tracer().lookup(y).shaped_by))
    return y


@translates("__getitem__")
def _getitem(y: Tensor, input: Tensor, key: Any) -> Any:
    x, axis, indices = input, 0, {}
    for item in _items(input, key):
        if item is None:
            x = x.unsqueeze(axis)
        elif isinstance(item, slice):
            x = _sliced(x, axis, item)
        elif isinstance(item, Tensor) and item.ndim:
            indices[axis] = item.long()
        else:
            x = x.select(axis, item)
            continue
        axis += 1
    if not indices:
        return x
    first, *others = indices
    if not others:
        return traced(op("Gather", x, indices[first], axis=first), y, x, indices[first])
    leading = x.movedim(list(indices), list(range(len(indices))))
    tuples = novatorch.stack(novatorch.broadcast_tensors(*indices.values()), -1)
    found = _like(
        op("GatherND", leading, tuples),
        lambda: leading.new_empty(tuples.shape[:-1] + leading.shape[len(indices) :]),
        x,
        tuples,
    )
    if others[-1] - first != len(others):  # indices that lie apart put their dimensions first
        return found
    return found.movedim(list(range(tuples.ndim - 1)), list(range(first, first + tuples.ndim - 1)))


@translates("__setitem__")
def _setitem(y: Tensor, input: Tensor, key: Any, values: Any, accumulate: bool = False) -> Any:
    values = novatorch.as_tensor(values, input.dtype, input.device)
    if (
        isinstance(key, Tensor)
        and key.dtype == novatorch.bool
        and not values.ndim
        and not accumulate
    ):
        return input.masked_fill(key[(..., *[None] * (input.ndim - key.ndim))], values)
    return scattered(input, lambda x: x[key], values, accumulate)


@translates("select")
def _select(y: Tensor, input: Tensor, dim: int, index: Any) -> Any:
    return op("Gather", input, cast(index, novatorch.int64), axis=dim)


translates("index_put")(
    lambda y, input, indices, values, accumulate=False: _setitem(
        y, input, tuple(indices), values, accumulate
    )
)
translates("index_select")(
    lambda y, input, dim, index: op("Gather", input, index if index.ndim else index[None], axis=dim)
)
translates("embedding")(lambda y, input, weight, padding_idx=None: op("Gather", weight, input))
translates("gather")(lambda y, input, dim, index: op("GatherElements", input, index, axis=dim))


def _scatter(input: Tensor, dim: int, index: Tensor, source: Any, reduction: str | None) -> Tensor:
    if index.ndim != input.ndim:  # which only an empty one may
        return input
    if not isinstance(source, Tensor) or not source.ndim:
        source = novatorch.full_like(index, source, dtype=input.dtype)
    if reduction in ("max", "min") and graph().opset < 18:
        raise graph().refuse(f"a scatter with {reduction} needs opset_version 18 or later")
    updates = op("Slice", source, [0] * index.ndim, op("Shape", index))
    return traced(
        op("ScatterElements", input, index, updates, axis=dim, reduction=reduction), input, input
    )


@translates("scatter")
def _scatter_op(
    y: Tensor,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    value: Any = None,
    reduce: str | None = None,
) -> Any:
    return _scatter(
        input,
        dim,
        index,
        value if src is None else src,
        {"multiply": "mul", "add": "add", None: None}[reduce],
    )


def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if reduce == "mean":
        sums = input.scatter_reduce(dim, index, src, "sum", include_self=include_self)
        counts = novatorch.ones_like(input).scatter_reduce(
            dim, index, novatorch.ones_like(src), "sum", include_self=include_self
        )
        return sums / counts if input.is_floating_point() else sums // counts
    if not include_self:  # any one of the values leaves an extreme as it is
        input = _scatter(input, dim, index, {"sum": 0, "prod": 1}.get(reduce, src), None)
    result = _scatter(
        input, dim, index, src, {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    )
    if reduce in ("sum", "prod") or not input.is_floating_point():
        return result
    # ONNX Runtime's extremes drop a NaN, so a sum carries it.
    own, sent = (x.where(x.isnan(), 0) for x in (input, src))
    return result + _scatter(own, dim, index, sent, "add")


def _along(index: Tensor, dim: int, like: Tensor) -> Tensor:
    return (
        index.long()
        .reshape(-1)[(..., *[None] * (like.ndim - 1 - dim % like.ndim))]
        .expand(like.shape)
    )


@translates("nonzero argwhere")
def _nonzero(y: Any, input: Tensor, as_tuple: bool = False) -> Any:
    return (
        input.nonzero().unbind(1)
        if as_tuple
        else op("Transpose", op("NonZero", input.bool()), perm=[1, 0])
    )


@translates("one_hot")
def _one_hot(y: Tensor, tensor: Tensor, num_classes: Any = -1) -> Any:
    count = tensor.max() + 1 if num_classes == -1 else num_classes
    return (tensor.unsqueeze(-1) == novatorch.arange(count, device=y.device)).long()


@translates("unique")
def _unique(
    y: Any,
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: Any = None,
) -> Any:
    values, _, inverse, counts = ops(4, "Unique", input, axis=dim)
    inverse = op("Reshape", inverse, op("Shape", input)) if dim is None else inverse
    return [values, *[inverse] * return_inverse, *[counts] * return_counts]


@translates(F.embedding_bag)
def _embedding_bag(
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    offsets: Any = None,
    max_norm: Any = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: Any = None,
) -> Any:
    rows, reduction = F.embedding(input, weight, max_norm=max_norm), mode.replace("max", "amax")
    rows = rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(-1)
    if offsets is None and padding_idx is None:
        return getattr(rows, reduction)(1)
    places, rows = novatorch.arange(input.numel(), device=y.device), rows.flatten(0, -2)
    count = len(input) if offsets is None else len(offsets) - include_last_offset
    bags = places // input.shape[1] if offsets is None else (places[:, None] >= offsets).sum(1) - 1
    if padding_idx is not None:  # padding goes to one more bag, which is dropped
        bags = bags.masked_fill(input.flatten() == padding_idx % len(weight), count)
    totals = rows.new_zeros(count + 1, rows.shape[1])
    return totals.scatter_reduce(0, _along(bags, 0, rows), rows, reduction, include_self=False)[:-1]


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.take(indices.flatten())
    sizes = [max(pair) for pair in zip(input.shape, indices.shape, strict=True)]
    sizes[dim] = -1
    return input.expand(sizes).gather(dim, indices.expand(sizes) % input.shape[dim])


def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    x, chosen = novatorch.broadcast_tensors(input, mask)
    return x.flatten()[chosen.flatten()]


def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen = mask.expand(input.shape)
    return scattered(input, lambda x: x[chosen], source.flatten()[: len(chosen.nonzero())])


@translates("searchsorted")
def _searchsorted(
    y: Tensor,
    sorted_sequence: Tensor,
    input: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str = "left",
) -> Any:
    values = novatorch.as_tensor(input).unsqueeze(-1)
    bounds = sorted_sequence.unsqueeze(-2) if sorted_sequence.ndim > 1 else sorted_sequence
    return (bounds <= values if right or side == "right" else bounds < values).sum(-1).to(y.dtype)


composites(
    {
        "scatter_add": lambda input, dim, index, src: _scatter(input, dim, index, src, "add"),
        "scatter_reduce": _scatter_reduce,
        "index_add": lambda input, dim, index, source, alpha=None: input.scatter_add(
            dim, _along(index, dim, source), source if alpha is None else source * alpha
        ),
        "index_copy": lambda input, dim, index, source: input.scatter(
            dim, _along(index, dim, source), source
        ),
        "index_fill": lambda input, dim, index, value: input.scatter(
            dim, _along(index, dim, input.index_select(dim, index)), value
        ),
        "masked_select": _masked_select,
        "masked_scatter": _masked_scatter,
        "take": lambda input, index: input.flatten()[index],
        "take_along_dim": _take_along_dim,
        "bucketize": lambda input, boundaries, **options: novatorch.searchsorted(
            boundaries, input, **options
        ),
        "isin": lambda elements, test_elements, assume_unique=False, invert=False: (
            (elements.unsqueeze(-1) == novatorch.as_tensor(test_elements).flatten()).any(-1)
            ^ invert
        ),
    }
)
