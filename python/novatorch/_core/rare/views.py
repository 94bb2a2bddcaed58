"""Splits along a fixed dimension, copies of views, and the order of dimensions in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor

__all__ = [
    "alias_copy",
    "as_strided_copy",
    "detach_copy",
    "diagonal_copy",
    "dsplit",
    "empty_permuted",
    "expand_copy",
    "hsplit",
    "narrow_copy",
    "permute_copy",
    "select_copy",
    "slice_copy",
    "split_copy",
    "split_with_sizes_copy",
    "squeeze_copy",
    "t_copy",
    "transpose_copy",
    "unbind_copy",
    "unfold_copy",
    "unsqueeze_copy",
    "view_as_complex_copy",
    "view_as_real_copy",
    "view_copy",
    "vsplit",
]


def _split_evenly(op: str, x: Tensor, cuts: Any, dim: int, rank: int) -> tuple[Tensor, ...]:
    if x.ndim < rank:
        raise RuntimeError(f"{op}: got {list(x.shape)}; pass {rank} dimensions or more")
    if isinstance(cuts, int) and cuts > 0 and x.size(dim) % cuts:
        raise RuntimeError(f"{op}: {cuts} sections do not divide {x.size(dim)}; use tensor_split")
    return x.tensor_split(cuts, dim)


def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """tensor_split along the columns. A count of sections must divide them."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), rank=1)


def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """tensor_split along the rows. A count of sections must divide them."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, rank=2)


def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """tensor_split along dimension 2. A count of sections must divide it."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, rank=3)


def _copying(view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        viewed = view(input, *args, **kwargs)
        if isinstance(viewed, Tensor):
            return viewed.clone(memory_format=novatorch.contiguous_format)
        return tuple(x.clone(memory_format=novatorch.contiguous_format) for x in viewed)

    name = view.__name__.lstrip("_")
    copy.__name__ = copy.__qualname__ = f"{name}_copy"
    copy.__doc__ = f"`{name}`, as a contiguous copy."
    return copy


def _alias(input: Tensor) -> Tensor:
    return input


def _slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return input.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _view(input: Tensor, size: Sequence[int] | novatorch.dtype) -> Tensor:
    return input.view(size) if isinstance(size, novatorch.dtype) else input.reshape(size)


alias_copy = _copying(_alias)
as_strided_copy = _copying(Tensor.as_strided)
detach_copy = _copying(Tensor.detach)
diagonal_copy = _copying(Tensor.diagonal)
expand_copy = _copying(Tensor.expand)
narrow_copy = _copying(Tensor.narrow)
permute_copy = _copying(Tensor.permute)
select_copy = _copying(Tensor.select)
slice_copy = _copying(_slice)
split_copy = _copying(Tensor.split)
split_with_sizes_copy = _copying(Tensor.split_with_sizes)
squeeze_copy = _copying(Tensor.squeeze)
t_copy = _copying(Tensor.t)
transpose_copy = _copying(Tensor.transpose)
unbind_copy = _copying(Tensor.unbind)
unfold_copy = _copying(Tensor.unfold)
unsqueeze_copy = _copying(Tensor.unsqueeze)
view_as_complex_copy = _copying(_C.view_as_complex)
view_as_real_copy = _copying(_C.view_as_real)
view_copy = _copying(_view)


def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Tensor:
    """Unset values, whose dimensions lie in memory in that order, from the outermost in."""
    if sorted(physical_layout) != list(range(len(size))):
        raise RuntimeError(
            f"empty_permuted: got the order {list(physical_layout)}; "
            f"name each of the {len(size)} dimensions once"
        )
    strides, step = [0] * len(size), 1
    for dim in reversed(physical_layout):
        strides[dim], step = step, step * max(size[dim], 1)
    return _C.empty_strided(size, strides, **options)
