"""New tensors: constants, ranges and random numbers."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core._overrides import DisableTorchFunction
from novatorch.onnx._graph import Edge, Source
from novatorch.onnx._numbers import is_followed
from novatorch.onnx._operators.building import (
    cast,
    code,
    composites,
    op,
    spread,
    traced,
    tracer,
    translates,
)

_SHORT = 1024  # a fixed range up to this length is stored


def _is_traced(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_is_traced, data))
    return isinstance(data, Tensor) or is_followed(data)


@translates("tensor as_tensor scalar_tensor from_numpy")
def _from_data(y: Tensor, data: Any, *_: Any) -> Any:
    if not _is_traced(data):
        with DisableTorchFunction():
            return Edge(Source.NOTHING, constant=y.detach().clone())
    if isinstance(data, list | tuple):
        return novatorch.stack(
            [novatorch.as_tensor(item, y.dtype, y.device).reshape(y.shape[1:]) for item in data]
        )
    return data.to(y.dtype) if isinstance(data, Tensor) else traced(cast(data, y.dtype), y)


@translates("full")
def _full(y: Tensor, size: Any, fill_value: Any) -> Any:
    with DisableTorchFunction():
        one = y.new_zeros(())
    value = (
        fill_value.reshape(()).to(y.dtype)
        if isinstance(fill_value, Tensor)
        else traced(cast(fill_value, y.dtype), one)
    )
    return value.expand(size)


for _names, _value in {"zeros empty": 0, "ones": 1}.items():
    translates(_names)(
        lambda y, *size, _value=_value, **named: _full(y, spread(size, **named), _value)
    )
    for _name in _names.split():
        translates(f"new_{_name}")(
            lambda y, input, *size, _value=_value, **named: _full(y, spread(size, **named), _value)
        )
        translates(f"{_name}_like")(lambda y, input, _value=_value: _full(y, input.shape, _value))
translates("new_full")(lambda y, input, size, fill_value: _full(y, size, fill_value))
translates("full_like")(lambda y, input, fill_value: _full(y, input.shape, fill_value))
translates("new_tensor")(lambda y, input, data: _from_data(y, data))
translates("fill")(lambda y, input, value: _full(y, input.shape, value))
translates("zero")(lambda y, input: _full(y, input.shape, 0))
translates("copy")(
    lambda y, input, other, *_: novatorch.as_tensor(other).to(y.dtype).expand(input.shape)
)


@translates("arange")
def _arange(y: Tensor, *given: Any, **named: Any) -> Any:
    names = ["end"] if len(given) == 1 and "end" not in named else ["start", "end", "step"]
    limits = {"start": 0, "step": 1, **dict(zip(names, given, strict=False)), **named}
    is_real = any(
        x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float)
        for x in limits.values()
    )
    dtype = novatorch.float64 if is_real else novatorch.int64
    edges = [
        cast(x.reshape(()) if isinstance(x, Tensor) else x, dtype)
        for x in map(limits.get, ("start", "end", "step"))
    ]
    source = max(edge.source for edge in edges)
    if not source and (is_real or len(y) <= _SHORT):
        return _from_data(y, None)
    result = traced(op("Range", *edges), y, dtype=dtype)
    tracer().bind(result, tracer().edge_of(result), source)
    return result.to(y.dtype)


@translates("linspace")
def _linspace(y: Tensor, start: Any, end: Any, steps: Any) -> Any:
    if not _is_traced((start, end, steps)):
        return _from_data(y, None)
    if not y.is_floating_point():
        raise NotImplementedError("an integer dtype, with limits that may vary")
    places = novatorch.arange(steps, device=y.device, dtype=novatorch.float64)
    return (start + places * (end - start) / max(steps - 1, 1)).to(y.dtype)


@translates("eye")
def _eye(y: Tensor, n: Any, m: Any = None) -> Any:
    rows, columns = (novatorch.arange(size, device=y.device) for size in (n, n if m is None else m))
    return (rows[:, None] == columns).to(y.dtype)


def _random(operator: str, y: Tensor, size: Any) -> Tensor:
    zeros = novatorch.zeros(size, dtype=novatorch.float32, device=y.device)
    return traced(op(operator, zeros, dtype=code(novatorch.float32)), zeros, zeros).to(y.dtype)


for _name, _operator in {"rand": "RandomUniformLike", "randn": "RandomNormalLike"}.items():
    translates(_name)(
        lambda y, *size, _operator=_operator, **named: _random(_operator, y, spread(size, **named))
    )
    translates(f"{_name}_like")(
        lambda y, input, _operator=_operator: _random(_operator, y, input.shape)
    )


@translates("normal")
def _normal(y: Tensor, *given: Any, **named: Any) -> Any:
    """The function, or the method `normal_`, whose result is its first argument."""
    like, given = (y, given[1:]) if given and given[0] is y else (None, given)
    named = {
        "mean": 0.0,
        "std": 1.0,
        **dict(zip(("mean", "std", "size"), given, strict=False)),
        **named,
    }
    size = (
        named["size"]
        if "size" in named
        else (named["mean"] + named["std"] if like is None else like).shape
    )
    return named["mean"] + named["std"] * _random("RandomNormalLike", y, size)


def _bernoulli(input: Tensor, p: Any = None) -> Tensor:
    chances = novatorch.rand_like(input, dtype=novatorch.float32)
    return (chances < (input if p is None else p)).to(input.dtype)


composites(
    {
        "uniform": lambda input, low=0.0, to=1.0: low + (to - low) * novatorch.rand_like(input),
        "bernoulli": _bernoulli,
        "dropout": lambda input, p, train: (
            input * input.bernoulli(1 - p) / (1 - p if p < 1 else 1) if train else input
        ),
    }
)
