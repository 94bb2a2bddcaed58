"""Which sizes of the inputs may vary, and a second example in which they do."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.export import Dim
from novatorch.utils._pytree import tree_leaves

Axes = dict[int, Dim]  # of one tensor


def axes_in(spec: Any, x: Tensor, name: str) -> Axes:
    """From a dict by axis, or a list with an item for each. A Dim with no name gets one."""
    pairs = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
    axes = {}
    for axis, dim in pairs:
        if dim is None or isinstance(dim, int) or dim is Dim.STATIC:
            continue
        if (
            not isinstance(axis, int)
            or not -x.ndim <= axis < x.ndim
            or not isinstance(dim, str | Dim)
        ):
            raise ValueError(
                f"onnx.export: got {axis!r}: {dim!r} for '{name}' of shape {list(x.shape)}; pass "
                "an axis and a name or a Dim"
            )
        dim = Dim(dim) if isinstance(dim, str) else dim
        axes[axis % x.ndim] = (
            dim if dim.name else Dim(f"{name}_{axis % x.ndim}", min=dim.min, max=dim.max)
        )
    return axes


def _specs_of(spec: Any, value: Any) -> list[Any]:
    """A spec for each tensor in the value, from one that is nested as the value is."""
    if isinstance(value, Tensor):
        return [spec]
    if spec is None or not isinstance(value, Mapping | list | tuple):
        count = sum(isinstance(leaf, Tensor) for leaf in tree_leaves(value))
        return (
            list(spec) if isinstance(spec, list | tuple) and len(spec) == count else [None] * count
        )
    if isinstance(value, Mapping):
        if unknown := [key for key in spec if key not in value]:
            raise ValueError(
                f"onnx.export: dynamic_shapes names {unknown}, which is not among {list(value)}"
            )
        return [item for key in value for item in _specs_of(spec.get(key), value[key])]
    if len(spec) != len(value):
        raise ValueError(
            f"onnx.export: dynamic_shapes has {len(spec)} items for {len(value)} inputs"
        )
    return [item for pair in zip(spec, value, strict=True) for item in _specs_of(*pair)]


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Those of its first `count` positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # it is built in
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[index] if index < len(names) else f"input_{index}" for index in range(count)]


def specs_by_shapes(dynamic_shapes: Any, arguments: dict[str, Any]) -> list[Any]:
    return _specs_of(
        dynamic_shapes,
        arguments if isinstance(dynamic_shapes, Mapping) else list(arguments.values()),
    )


def spec_by_name(dynamic_axes: Mapping[str, Any], name: str) -> Any:
    spec = dynamic_axes.get(name)
    return spec if spec is None or isinstance(spec, Mapping) else dict.fromkeys(spec, Dim.DYNAMIC)


Change = Callable[[int, str], int]  # of a size, with the name of its Dim

# Scaling keeps sums and multiples among the sizes, so it goes first.
_CHANGES: list[Change] = [
    lambda size, name: 2 * size or 2,
    lambda size, name: size // 2 if size > 3 else size + 1,
    lambda size, name: size + 1,
    lambda size, name: size - 1 if size > 1 else 2,
]


def _doubling_with_total(total: str) -> Change:
    """A size of 0 must grow too, and with it the one that is a sum, as a mask's is of an empty
    cache's and a prompt's."""
    return lambda size, name: 2 * size + (size == 0 or name == total)


def _changed(size: int, dim: Dim, change: Change) -> int:
    root = (size - dim.offset) // dim.factor
    options = change(root, dim.name), root - 1, root + 1
    allowed = (new for new in options if (dim.min or 1) <= new <= (dim.max or new))
    return next(allowed, root) * dim.factor + dim.offset


def _resized(x: Tensor, axes: Axes, change: Change, reverse: bool) -> Tensor:
    """Other values too, but from among its own, so that ids and masks stay valid."""
    for axis, dim in axes.items():
        size = _changed(x.shape[axis], dim, change)
        if x.shape[axis]:
            x = x.index_select(axis, novatorch.arange(size, device=x.device) % x.shape[axis])
        else:
            x = x.new_zeros(*x.shape[:axis], size, *x.shape[axis + 1 :])
    x = x.flip(list(range(x.ndim))) if reverse else x.clone()
    return x * 0.75 if x.is_floating_point() else x


def other_examples(inputs: list[Tensor], axes: list[Axes]) -> Iterator[list[Tensor]]:
    """Candidates for a second example. The model may refuse some, such as a longer text."""
    names = dict.fromkeys(dim.name for own in axes for dim in own.values())
    for reverse in True, False:
        for change in [*_CHANGES, *map(_doubling_with_total, names)] if names else _CHANGES[:1]:
            yield [
                _resized(x.detach(), own, change, reverse)
                for x, own in zip(inputs, axes, strict=True)
            ]
