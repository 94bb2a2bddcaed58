"""Changes what a function does while it stays the same object, for all who have imported it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]


@functools.cache
def _forwarding_code(cell_count: int) -> CodeType:
    """A function can only take code with as many free variables as its closure has cells."""
    cells = ", ".join(f"cell{i}" for i in range(cell_count))
    source = f"""
def outer({cells}):
    def forward(*args, **kwargs):
        {f"nonlocal {cells}" if cells else ""}
        handler = ...
        return handler(args, kwargs)
    return forward
"""
    namespace: dict[str, Any] = {}
    exec(compile(source, "<novatorch>", "exec"), namespace)
    code: CodeType = namespace["outer"](*range(cell_count)).__code__
    return code


def copy_of(function: FunctionType) -> FunctionType:
    """A function that goes on doing what this one does now."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__annotations__ = function.__kwdefaults__, function.__annotations__
    return twin


def intercept(function: FunctionType, handler: Handler) -> None:
    """From now on the function returns `handler(args, kwargs)`. It keeps its signature."""
    vars(function).setdefault("__wrapped__", copy_of(function))
    code = _forwarding_code(len(function.__code__.co_freevars))
    function.__code__ = code.replace(
        co_consts=tuple(handler if value is ... else value for value in code.co_consts),
        co_name=function.__code__.co_name,
        co_qualname=function.__code__.co_qualname,
    )
