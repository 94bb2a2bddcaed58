"""`out=` for the functions that are written in Python. Bindings have it from python/ext/call.c."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from novatorch import _C
from novatorch._core._intercept import copy_of, intercept
from novatorch._core._precision import without_autocast


def _add_out(function: FunctionType) -> None:
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        out = kwargs.pop("out", None)
        if out is None:
            return plain(*args, **kwargs)
        if "device" in (plain.__kwdefaults__ or ()):  # a factory follows `out`
            kwargs = {"dtype": out.dtype, "device": out.device, **kwargs}
        with without_autocast("cpu"), without_autocast("cuda"):
            result = plain(*args, **kwargs)
        _C._store_output(function.__name__, out, result)
        return type(result)(*out) if hasattr(result, "_fields") else out

    plain = copy_of(function)
    intercept(function, call)


def accept_out(functions: Iterable[Any]) -> None:
    """Gives the keyword `out` to those among them that lack it."""
    for function in functions:
        if isinstance(function, FunctionType):
            _add_out(function)
