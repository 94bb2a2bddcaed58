"""Sends a call to `__torch_function__`: that of the innermost mode, then those of its arguments.

python/ext/overrides.c decides which calls come here, and `novatorch.overrides` is the public face.
Until a program has a mode or a class that overrides, no function looks at its arguments.
"""

from __future__ import annotations

import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from novatorch import _C
from novatorch._core._intercept import copy_of, intercept

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_NOTHING, _SUBCLASSES, _ALL = range(3)


class _State(threading.local):
    def __init__(self) -> None:
        self.modes: list[Any] = []
        self.disabled = _NOTHING

    def has_mode(self) -> bool:
        return bool(self.modes) and self.disabled != _ALL

    def publish(self) -> None:
        _C._set_override_state(self.has_mode(), self.disabled != _NOTHING)

    def push(self, mode: Any) -> None:
        _expect_overrides()
        self.modes.append(mode)
        self.publish()

    def pop(self) -> Any:
        mode = self.modes.pop()
        self.publish()
        return mode


state = _State()


class DisableTorchFunctionSubclass:
    """Inside the block, subclasses of Tensor act as plain tensors. Modes still see the calls."""

    _level = _SUBCLASSES

    def __enter__(self) -> None:
        self._outer, state.disabled = state.disabled, max(state.disabled, self._level)
        state.publish()

    def __exit__(self, *exception: object) -> None:
        state.disabled = self._outer
        state.publish()


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """Inside the block, no `__torch_function__` is called."""

    _level = _ALL


def disabled_torch_function(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """The `__torch_function__` of a subclass whose ops give plain tensors, at full speed."""
    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


def class_overrides(cls: type) -> bool:
    """Whether the class takes over calls. The first that does switches the checks on."""
    handler = getattr(cls, "__torch_function__", disabled_torch_function)
    if handler is disabled_torch_function or cls.__base__ is _C.TensorBase:
        return False
    if not hasattr(cls, "_overrides_in_passing"):
        _expect_overrides()
    return True


def overloaded_among(values: Iterable[Any]) -> list[Any]:
    """One value of each class that overrides, from left to right but subclasses first."""
    found: list[Any] = []
    pending = [] if state.disabled else list(values)[::-1]
    while pending:
        value = pending.pop()
        cls = type(value)
        if class_overrides(cls):
            if all(type(other) is not cls for other in found):
                bases = (at for at, other in enumerate(found) if issubclass(cls, type(other)))
                found.insert(next(bases, len(found)), value)
        elif isinstance(value, list | tuple):
            pending += reversed(value)
    return found


_WRITING_OPERATORS = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul itruediv ifloordiv imod ipow iand ior ixor".split()  # noqa: SIM905
)


def written_by(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The tensors whose values a call changes, as its name and its `out` tell."""
    name, target = func.__name__, kwargs.get("out")
    is_in_place = name.endswith("_") and not name.endswith(("__", "requires_grad_", "detach_"))
    if target is None and (is_in_place or name in _WRITING_OPERATORS):
        target = next(iter((*args, *kwargs.values())))
    targets = target if isinstance(target, list | tuple) else [target]
    return [x for x in targets if isinstance(x, _C.TensorBase)]


def handle(func: Any, overloaded: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    classes = tuple(map(type, overloaded))
    if state.has_mode():
        mode = state.pop()  # the mode's own calls go to the modes outside it
        try:
            result = mode.__torch_function__(func, classes, args, kwargs)
        finally:
            state.push(mode)
        if result is not NotImplemented:
            return result
    for value in overloaded:
        result = value.__torch_function__(func, classes, args, kwargs)
        if result is not NotImplemented:
            return result
    name = getattr(func, "__name__", "")
    if name.startswith("__") and len(args) == 2 and name not in ("__getitem__", "__set__"):
        return NotImplemented  # Python then asks the operator's other side
    raise TypeError(
        f"no implementation found for '{name}' on types that implement __torch_function__: "
        f"{list(classes)}"
    )


def _dispatch(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
    kwargs = kwargs or {}
    return handle(func, overloaded_among((*args, *kwargs.values())), args, kwargs)


_C._install_overrides(_dispatch, class_overrides)

_overrides_exist = False
_overridable: set[Any] = set()
bodies: dict[Any, Any] = {}  # of overridable functions: each as it was before it got its check
_switching = threading.RLock()


def _add_check(function: types.FunctionType) -> None:
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _C._is_overridden(args, kwargs):
            return _dispatch(function, args, kwargs)
        return plain(*args, **kwargs)

    plain = bodies[function] = copy_of(function)
    intercept(function, call)


def _expect_overrides() -> None:
    global _overrides_exist
    if _overrides_exist:
        return
    with _switching:
        if not _overrides_exist:
            _C._expect_overrides(True)
            for function in _overridable:
                _add_check(function)
            _overrides_exist = True


def expect_passing_overrides(on: bool) -> None:
    """For a class that sets `_overrides_in_passing`, and calls this while it has instances. Only
    the bindings look for it, so that the program is at full speed again afterwards."""
    with _switching:
        _C._expect_overrides(on or _overrides_exist)


def overridable(function: AnyFunction) -> AnyFunction:
    """Lets subclasses and modes take over the calls of a function, as they can a binding's."""
    with _switching:
        if isinstance(function, types.FunctionType) and function not in _overridable:
            _overridable.add(function)
            if _overrides_exist:
                _add_check(function)
    return function


def make_overridable(namespace: dict[str, Any], names: Iterable[str] | None = None) -> None:
    """Applies `overridable` to a module's public functions."""
    for name in names or [name for name in namespace if not name.startswith("_")]:
        function = overridable(namespace[name])
        if "<locals>" in getattr(function, "__qualname__", ""):  # handlers go by the name
            function.__name__ = function.__qualname__ = name


vars(_C).update(
    DisableTorchFunction=DisableTorchFunction,
    DisableTorchFunctionSubclass=DisableTorchFunctionSubclass,
    _disabled_torch_function_impl=disabled_torch_function,
    _is_torch_function_enabled=lambda: state.disabled == _NOTHING,
    _is_torch_function_mode_enabled=state.has_mode,
    _len_torch_function_stack=lambda: len(state.modes),
)
