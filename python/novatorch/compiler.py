"""`compile` and its controls. Python always runs; its ops are recorded, fused and run as a list."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from novatorch import _C
from novatorch.nn.modules.module import Module

_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


def _record(code: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    _C.compile_begin(code)
    try:
        return code(*arguments, **keywords)
    finally:
        _C.compile_end()


def _compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        return _record(function, arguments, keywords)

    return compiled


class OptimizedModule(Module):
    """A compiled module. It forwards attributes, and its state keys start with `_orig_mod.`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._orig_mod = module
        self.training = module.training

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return _record(self._orig_mod, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod" or "_modules" not in self.__dict__:
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            name == "_orig_mod"
            or name in self.__dict__
            or "_orig_mod" not in self.__dict__.get("_modules", ())
        ):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __len__(self) -> int:
        original: Any = self._orig_mod
        return len(original)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Takes a module or a function, also as a decorator. Its options are hints about speed."""
    if mode not in _MODES:
        raise RuntimeError(f"compile: got mode={mode!r}; pass one of {_MODES}")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: got a {type(model).__name__}; pass a module or a function")
    if disable:
        return model
    return OptimizedModule(model) if isinstance(model, Module) else _compile_function(model)


def explain() -> str:
    """The plans made so far: the kernels of each, what each fused, and why its list was cut."""
    return _C.compile_report()


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Returns the function as it is: no code needs to be kept from a compiler that only records."""
    return disable if fn is None else fn


def is_compiling() -> bool:
    """False: Python code always runs, and is never traced."""
    return False


def reset() -> None:
    """Forgets all plans."""
    _C.compile_reset()


def cudagraph_mark_step_begin() -> None:
    """Says that earlier results may be overwritten. None ever is."""


allow_in_graph = assume_constant_result = disable
is_dynamo_compiling = is_exporting = is_compiling
