"""`compile` and its controls. Python always runs; its ops are recorded and run as a graph."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from novatorch import _C
from novatorch.jit import is_tracing
from novatorch.nn.modules.module import Module

_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


class _OpenCalls(threading.local):
    def __init__(self) -> None:
        self.codes: list[Any] = []
        self.is_in_module = False  # or in code that is not to be compiled


_open = _OpenCalls()


def _record(code: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    codes = _open.codes
    _C.compile_begin(code)
    codes.append(code)
    try:
        return code(*arguments, **keywords)
    finally:
        codes.pop()
        _C.compile_end()


def _run_eagerly(
    code: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Ends the open compiled calls, runs what they recorded, and resumes them afterwards."""
    interrupted, _open.codes = _open.codes, []
    was_in_module, _open.is_in_module = _open.is_in_module, True
    try:
        for _ in interrupted:
            _C.compile_end()
        if interrupted:
            _C._synchronize("cpu")  # which runs the recorded ops, and waits for nothing
        return code(*arguments, **keywords)
    finally:
        _open.codes, _open.is_in_module = interrupted, was_in_module
        for outer in interrupted:
            _C.compile_begin(outer)


def _compile_outermost_modules() -> None:
    """It leaves out those with no parameters: transforms, and losses, which join the graph."""
    call = Module.__call__

    def __call__(self: Module, *arguments: Any, **keywords: Any) -> Any:
        if _open.is_in_module or _open.codes or next(self.parameters(), None) is None:
            return call(self, *arguments, **keywords)
        _open.is_in_module = True
        try:
            return _record(self, arguments, keywords)
        finally:
            _open.is_in_module = False

    Module.__call__ = __call__  # type: ignore[method-assign]


def _wrap(code: Callable[..., Any], run: Callable[..., Any]) -> Any:
    if isinstance(code, Module):
        return OptimizedModule(code, run)

    @functools.wraps(code)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return run(code, arguments, keywords)

    return wrapper


class OptimizedModule(Module):
    """A compiled module. It forwards attributes, and its state keys start with `_orig_mod.`."""

    _run_original = staticmethod(_record)

    def __init__(self, module: Module, run: Callable[..., Any] = _record) -> None:
        super().__init__()
        self._orig_mod: Any = module
        if run is not _record:
            vars(self)["_run_original"] = run

    @property
    def training(self) -> bool:
        return bool(self._orig_mod.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self._orig_mod.training = mode

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self._run_original(self._orig_mod, arguments, keywords)

    def dynamo_ctx(self, function: Callable[..., Any]) -> Any:
        """Compiles a function as the module was. Trainers pass it their own steps."""
        return _wrap(function, self._run_original)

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

    def __delattr__(self, name: str) -> None:
        if name == "_orig_mod" or name in self.__dict__:
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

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
    return _wrap(model, _record)


def explain() -> str:
    """The plans made so far: the kernels of each, what each fused, and why its graph was cut."""
    return _C.compile_report()


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Makes a function or a module run op by op, also inside compiled code, whose graph ends there.

    That holds for what it calls too, which `recursive=False` merely allows to be compiled.
    """
    if fn is None:
        return disable
    if isinstance(fn, type):
        method = "forward" if issubclass(fn, Module) else "__call__"
        setattr(fn, method, disable(getattr(fn, method)))
        return fn
    return _wrap(fn, _run_eagerly)


def allow_in_graph(fn: Any) -> Any:
    """Returns the function as it is, since the ops of any function are recorded."""
    return fn


def is_compiling() -> bool:
    """Whether this is inside compiled code. Libraries then skip checks that wait for the GPU."""
    return bool(_open.codes)


def reset() -> None:
    """Forgets all plans."""
    _C.compile_reset()


def cudagraph_mark_step_begin() -> None:
    """Says that earlier results may be overwritten. None ever is."""


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_compiling
is_exporting = is_tracing

if os.environ.get("NOVATORCH_COMPILE") == "1":
    _compile_outermost_modules()
