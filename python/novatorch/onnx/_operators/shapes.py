"""Views, joining, repeating and padding."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.onnx._graph import Source
from novatorch.onnx._numbers import is_followed, plain
from novatorch.onnx._operators.building import (
    axes_of,
    cast,
    composites,
    graph,
    op,
    over_axes,
    spread,
    traced,
    tracer,
    translates,
)

END = 2**63 - 1


def _with_sizes(result: Any, y: Tensor, sizes: list[Any], input: Tensor) -> Tensor:
    """The sizes that the program names need not be asked of the result."""
    is_open = [isinstance(size, Tensor) or plain(size) == -1 for size in sizes]
    x = traced(result, y, *sizes, *([input] if any(is_open) else []))
    known = tracer().lookup(x)
    for size in sizes:
        if isinstance(size, Tensor):
            known.shaped_by = max(known.shaped_by, tracer().edge_of(size).source)
    if known.shaped_by > Source.NOTHING:
        known.sizes = [
            None if unknown else size for size, unknown in zip(sizes, is_open, strict=True)
        ]
        tracer().inference.declare(known.edge, x, known.sizes)
    return x


@translates("view reshape")
def _reshape(y: Tensor, input: Tensor, *sizes: Any, **named: Any) -> Any:
    shape = spread(sizes, **named)
    if y.dtype != input.dtype:
        raise NotImplementedError("a view as another dtype")
    may_be_zero = any(is_followed(size) or isinstance(size, Tensor) or size == 0 for size in shape)
    result = op(
        "Reshape", input, shape, allowzero=1 if may_be_zero and graph().opset >= 14 else None
    )
    return _with_sizes(result, y, shape, input)


@translates("expand broadcast_to")
def _expand(y: Tensor, input: Tensor, *sizes: Any, **named: Any) -> Any:
    shape = spread(sizes, **named)
    kept = [1 if not isinstance(size, Tensor) and plain(size) == -1 else size for size in shape]
    return _with_sizes(op("Expand", input, kept), y, shape, input)


def _flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    sizes, start, end = (
        input.shape,
        start_dim % max(input.ndim, 1),
        end_dim % max(input.ndim, 1) + 1,
    )
    return input.reshape(*sizes[:start], math.prod(sizes[start:end]), *sizes[end:])


def _unflatten(input: Tensor, dim: int, sizes: Any) -> Tensor:
    dim %= input.ndim
    rest = input.shape[dim] // math.prod(size for size in sizes if plain(size) != -1)
    return input.reshape(
        *input.shape[:dim],
        *(rest if plain(size) == -1 else size for size in sizes),
        *input.shape[dim + 1 :],
    )


@translates("squeeze")
def _squeeze(y: Tensor, input: Tensor, *dims: Any, **named: Any) -> Any:
    axes = [axis for axis in axes_of(input, spread(dims, **named)) if plain(input.shape[axis]) == 1]
    return over_axes("Squeeze", input, axes) if axes else input


@translates("permute")
def _permute(y: Tensor, input: Tensor, *dims: Any, **named: Any) -> Any:
    order = [int(axis) % input.ndim for axis in spread(dims, **named)]
    return input if order == sorted(order) else op("Transpose", input, perm=order)


def _transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(input.ndim))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return input.permute(order)


def _movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    moves = {
        to % input.ndim: axis % input.ndim
        for axis, to in zip(spread((source,)), spread((destination,)), strict=True)
    }
    others = (axis for axis in range(input.ndim) if axis not in moves.values())
    return input.permute([moves[at] if at in moves else next(others) for at in range(input.ndim)])


@translates("cat concat concatenate")
def _cat(y: Tensor, tensors: Any, dim: int = 0) -> Any:
    return op("Concat", *(cast(x, y.dtype) for x in tensors if x.ndim == y.ndim), axis=dim)


@translates("narrow")
def _narrow(y: Tensor, input: Tensor, dim: int, start: Any, length: Any) -> Any:
    start = (
        start + input.shape[dim] if not isinstance(start, Tensor) and plain(start) < 0 else start
    )
    return _with_sizes(
        op("Slice", input, [start], [start + length], [dim]),
        y,
        [length if axis == dim % y.ndim else size for axis, size in enumerate(input.shape)],
        input,
    )


@translates("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(y: Any, tensor: Tensor, *given: Any, dim: int = 0, **named: Any) -> Any:
    """The number of parts is the example's."""
    sizes, dim = (*named.values(), *given, dim)[:2]
    if not isinstance(sizes, list | tuple):
        sizes = [sizes] * (len(y) - 1) + [tensor.shape[dim] - sizes * (len(y) - 1)]
    return [tensor.narrow(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@translates("tensor_split")
def _tensor_split(y: Any, input: Tensor, parts: Any, dim: int = 0) -> Any:
    if isinstance(parts, int):
        each, longer = divmod(input.shape[dim], parts)
        parts = [index * each + min(index, longer) for index in range(1, parts)]
    ends = zip([0, *parts], [*parts, END], strict=True)
    return [op("Slice", input, [start], [end], [dim]) for start, end in ends]


@translates("repeat tile")
def _repeat(y: Tensor, input: Tensor, *repeats: Any, **named: Any) -> Any:
    counts = spread(repeats, **named)
    return op("Tile", input[(None,) * (y.ndim - input.ndim)], [1] * (y.ndim - len(counts)) + counts)


def _repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, output_size: Any = None
) -> Tensor:
    if repeats is None:
        input, repeats = novatorch.arange(len(input), device=input.device), input
    x, dim = (input.flatten(), 0) if dim is None else (input, dim % input.ndim)
    if not isinstance(repeats, Tensor):
        return (
            x.unsqueeze(dim + 1)
            .expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :])
            .flatten(dim, dim + 1)
        )
    counts = repeats.expand(x.shape[dim])
    places = novatorch.arange(counts.sum(), device=x.device)
    return x.index_select(dim, (places[:, None] >= counts.cumsum(0)).sum(1))


@translates("flip")
def _flip(y: Tensor, input: Tensor, *dims: Any, **named: Any) -> Any:
    axes = spread(dims, **named)
    return (
        op("Slice", input, *([value] * len(axes) for value in (-1, -END)), axes, [-1] * len(axes))
        if axes and y.ndim
        else input
    )


def _roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if not spread((dims,)):
        return input.flatten().roll(shifts, 0).view(input.shape)
    for shift, dim in zip(spread((shifts,)), spread((dims,)), strict=True):
        size = input.shape[dim]
        moved = shift % size
        input = novatorch.cat(
            [input.narrow(dim, size - moved, moved), input.narrow(dim, 0, size - moved)], dim
        )
    return input


def _rot90(input: Tensor, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        input = input.flip(dims[1]).transpose(*dims)
    return input


def _offsets(x: Tensor) -> Tensor:
    """The column less the row, for the last two dimensions."""
    return (
        novatorch.arange(x.shape[-1], device=x.device)
        - novatorch.arange(x.shape[-2], device=x.device)[:, None]
    )


def _diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = input.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    return x.flatten(-2)[..., :: x.shape[-1] + 1][..., : min(x.shape[-2:])]


def _diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    padded = novatorch._C.pad(input, (max(offset, 0), max(-offset, 0)))
    square = padded.unsqueeze(-2).expand(*padded.shape, -1)
    return square.masked_fill(_offsets(square) != offset, 0).movedim((-2, -1), (dim1, dim2))


def _unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim = dimension % input.ndim
    starts = novatorch.arange(0, input.shape[dim] - size + 1, step, device=input.device)
    windows = input[
        (slice(None),) * dim + (starts[:, None] + novatorch.arange(size, device=input.device),)
    ]
    return windows.movedim(dim + 1, -1)


@translates("pad")
def _pad(y: Tensor, input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    missing = [0] * (input.ndim - len(pad) // 2)
    amounts = [*missing, *pad[-2::-2], *missing, *pad[::-2]]
    if mode == "circular":
        for axis in range(len(missing), input.ndim):
            before, after = amounts[axis], amounts[input.ndim + axis]
            size = input.shape[axis] + min(before, 0) + min(after, 0)
            places = novatorch.arange(-max(before, 0), size + max(after, 0), device=input.device)
            input = input.index_select(axis, places % size + max(-before, 0))
        return input
    fill = cast(value, y.dtype) if mode == "constant" else None
    return op("Pad", input, amounts, fill, mode="edge" if mode == "replicate" else mode)


def _meshgrid(*tensors: Any, indexing: str | None = None) -> Any:
    vectors = [x.reshape(-1) for x in spread(tensors)]
    axes = list(range(len(vectors)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    sizes = [len(vectors[axis]) for axis in axes]
    return [
        x[(..., *[None] * (len(axes) - 1 - axis))].expand(sizes)
        for x, axis in zip(vectors, axes, strict=True)
    ]


@translates("broadcast_tensors")
def _broadcast(y: Any, *tensors: Any) -> Any:
    results = []
    for x in spread(tensors):
        for other in spread(tensors):
            x = op("Expand", x, op("Shape", other))
        results.append(x)
    return results


translates("unsqueeze")(lambda y, input, dim: over_axes("Unsqueeze", input, [dim]))
translates("unbind")(lambda y, input, dim=0: [input.select(dim, index) for index in range(len(y))])
translates("atleast_1d atleast_2d")(lambda y, input: input[(None,) * (y.ndim - input.ndim)])
composites(
    {
        "flatten ravel": _flatten,
        "unflatten": _unflatten,
        "view_as reshape_as": lambda input, other: input.reshape(other.shape),
        "expand_as": lambda input, other: input.expand(other.shape),
        "transpose swapdims swapaxes": _transpose,
        "t T": lambda input: input.permute(list(range(input.ndim))[::-1]),
        "mT mH adjoint": lambda input: input.transpose(-1, -2),
        "movedim moveaxis": _movedim,
        "stack": lambda tensors, dim=0: novatorch.cat([x.unsqueeze(dim) for x in tensors], dim),
        "hstack": lambda tensors: novatorch.cat(
            [novatorch.atleast_1d(x) for x in tensors], int(tensors[0].ndim > 1)
        ),
        "vstack row_stack": lambda tensors: novatorch.cat(
            [novatorch.atleast_2d(x) for x in tensors]
        ),
        "chunk unsafe_chunk": lambda input, chunks, dim=0: input.split(
            (input.shape[dim] + chunks - 1) // chunks, dim
        ),
        "repeat_interleave": _repeat_interleave,
        "fliplr": lambda input: input.flip(1),
        "flipud": lambda input: input.flip(0),
        "roll": _roll,
        "rot90": _rot90,
        "tril": lambda input, diagonal=0: input.masked_fill(_offsets(input) > diagonal, 0),
        "triu": lambda input, diagonal=0: input.masked_fill(_offsets(input) < diagonal, 0),
        "diagonal": _diagonal,
        "diag_embed": _diag_embed,
        "diag": lambda input, diagonal=0: (
            input.diag_embed(diagonal) if input.ndim == 1 else input.diagonal(diagonal)
        ),
        "unfold": _unfold,
        "meshgrid": _meshgrid,
    }
)
