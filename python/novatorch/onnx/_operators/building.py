"""What the translations build nodes with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core._overrides import DisableTorchFunction
from novatorch.onnx._graph import DTYPE_CODES, Edge, Graph, Source
from novatorch.onnx._numbers import edge_of_number, is_followed, plain
from novatorch.onnx._tracing import TRANSLATIONS, Tracer, Translation, active


def translates(*ops: Any) -> Callable[[Translation], Translation]:
    """Registers a translation, for names with spaces between them or for Python functions."""

    def register(translation: Translation) -> Translation:
        for entry in ops:
            TRANSLATIONS.update(
                dict.fromkeys(entry.split() if isinstance(entry, str) else [entry], translation)
            )
        return translation

    return register


def composites(table: dict[str, Callable[..., Any]]) -> None:
    """Registers ops that are written with others, and need nothing of their real result."""
    for names, function in table.items():
        translates(names)(lambda y, *args, _function=function, **kwargs: _function(*args, **kwargs))


def tracer() -> Tracer:
    assert active.tracer
    return active.tracer


def graph() -> Graph:
    return tracer().graph


def code(dtype: novatorch.dtype) -> int:
    if dtype not in DTYPE_CODES:
        raise graph().refuse(f"ONNX's operators do not compute in {dtype}")
    return DTYPE_CODES[dtype]


def cast(value: Any, dtype: novatorch.dtype) -> Any:
    """The edge for a tensor or a number in that dtype. None stays None."""
    if isinstance(value, Tensor):
        return edge(value) if value.dtype == dtype else op("Cast", value, to=code(dtype))
    code(dtype)
    number = value.item() if hasattr(value, "item") else value  # of NumPy
    return None if value is None else edge_of_number(graph(), number, dtype)


def edge(value: Any) -> Any:
    """The edge for a tensor, an integer, or a list of integers. None stays None."""
    if value is None or isinstance(value, Edge):
        return value
    if isinstance(value, Tensor):
        code(value.dtype)
        return tracer().edge_of(value)
    if not isinstance(value, Sequence):
        return cast(value, novatorch.int64)
    if not any(is_followed(item) or isinstance(item, Tensor) for item in value):
        return graph().literal([int(plain(item)) for item in value], novatorch.int64)
    parts = [
        op("Reshape", cast(item, novatorch.int64), [1])
        if is_followed(item) or isinstance(item, Tensor)
        else [item]
        for item in value
    ]
    return op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]


def _setting(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    if isinstance(value, Tensor) or hasattr(value, "item"):
        value = value.item()
    return int(value) if isinstance(value, bool) else plain(value)


def ops(count: int, operator: str, *inputs: Any, **attributes: Any) -> tuple[Edge, ...]:
    """A node's outputs. Attributes that are None are left out."""
    settings = {name: _setting(value) for name, value in attributes.items() if value is not None}
    return graph().add(operator, [edge(value) for value in inputs], settings, count)


def op(operator: str, *inputs: Any, **attributes: Any) -> Edge:
    return ops(1, operator, *inputs, **attributes)[0]


def over_axes(operator: str, x: Any, axes: Sequence[int], **attributes: Any) -> Edge:
    """For the operators whose axes are an attribute in older opsets, and an input in newer."""
    if "axes" in graph().schema(operator).attributes:
        return op(operator, x, axes=list(axes), **attributes)
    return op(operator, x, list(axes), **attributes)


def traced(value: Edge, like: Tensor, *shaped_by: Any, dtype: Any = None) -> Tensor:
    """A tensor for an edge, so that ops can go on from it. `like` has its sizes in the example,
    and `shaped_by` is the tensors and numbers that those follow from."""
    with DisableTorchFunction():
        stand_in = like.detach().to(dtype or like.dtype, copy=True)
    sources = (
        tracer().lookup(x).shaped_by if isinstance(x, Tensor) else x.edge.source
        for x in shaped_by
        if isinstance(x, Tensor) or is_followed(x)
    )
    tracer().bind(stand_in, value, max(sources, default=Source.NOTHING))
    return stand_in


def spread(values: tuple[Any, ...], **keywords: Any) -> list[Any]:
    """The items of a list that may be given as one argument, as many, or by keyword."""
    values = (*values, *keywords.values())
    if len(values) == 1 and (values[0] is None or isinstance(values[0], Sequence)):
        return list(values[0] or ())
    return list(values)


def axes_of(x: Tensor, dim: Any) -> list[int]:
    """From the front and in order. None and an empty list stand for all."""
    return sorted(int(axis) % x.ndim for axis in spread((dim,)) if x.ndim) or list(range(x.ndim))


def each_axis(value: Any, rank: int) -> list[Any]:
    values = spread((value,))
    return values * rank if len(values) == 1 else values
