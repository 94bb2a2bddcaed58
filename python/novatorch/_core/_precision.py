"""Composites compute in float32 and round once, as a kernel of their own would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec

from novatorch import _C
from novatorch._core._tensor import Tensor

Arguments = ParamSpec("Arguments")


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def widened(value: Any) -> Any:
    """A 16-bit float tensor in float32, and anything else as it is."""
    return value.float() if _is_float(value) and value.element_size() == 2 else value


@contextmanager
def without_autocast(device_type: str) -> Iterator[bool]:
    """Turns autocast off for the block, and tells whether it was on."""
    if device_type == "meta":
        yield False
        return
    outer = _C._set_autocast(device_type, False, _C._get_autocast(device_type)[1])
    try:
        yield outer[0]
    finally:
        _C._set_autocast(device_type, *outer)


def in_float32(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Runs a function on float32 copies of its 16-bit tensors, with autocast off.

    The result has the dtype that the tensors promote to, but stays float32 under autocast.
    """

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        floats = [x for x in (*args, *kwargs.values()) if _is_float(x)]
        if not floats:
            return function(*args, **kwargs)
        tensors: list[Any] = [x for x in floats if x.ndim] or floats  # type: ignore[attr-defined]
        call: Callable[..., Tensor] = function
        with without_autocast(tensors[0].device.type) as was_on:
            result = call(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
        dtype = functools.reduce(_C.promote_types, (x.dtype for x in tensors))
        return result if was_on or dtype.itemsize != 2 else result.to(dtype)

    return run
