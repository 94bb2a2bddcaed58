"""`compile` and its controls. Compiled code runs eagerly, so results are those of the original."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from novatorch.nn.modules.module import Module

_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


class OptimizedModule(Module):
    """A compiled module. It forwards attributes, and its state keys start with `_orig_mod.`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._orig_mod = module
        self.training = module.training

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self._orig_mod(*arguments, **keywords)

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
    return OptimizedModule(model) if isinstance(model, Module) and not disable else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Keeps a function from being compiled, also as a decorator with arguments."""
    return disable if fn is None else fn


def is_compiling() -> bool:
    """False: Python code always runs, and is never traced."""
    return False


def reset() -> None:
    """Forgets what was compiled. Eager code leaves nothing to forget."""


def cudagraph_mark_step_begin() -> None:
    """Says that earlier results may be overwritten. None ever is."""


allow_in_graph = assume_constant_result = disable
is_dynamo_compiling = is_exporting = is_compiling
