"""Sends a call to `__torch_function__`: that of the innermost mode, then those of its arguments.

python/ext/overrides.c decides which calls come here, and `novatorch.overrides` is the public face.
"""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from novatorch import _C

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
    handler = getattr(cls, "__torch_function__", disabled_torch_function)
    is_plain = cls.__base__ is _C.TensorBase
    return handler is not disabled_torch_function and not is_plain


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


# The class of a function that is written in Python and goes to `__torch_function__`. A subclass
# would lose its fast way of being called, so it gets its other methods here.
Overridable: Any = _C._install_overrides(_dispatch, class_overrides)
Overridable.__get__ = lambda self, x, owner=None: self if x is None else types.MethodType(self, x)
Overridable.__getattr__ = lambda self, name: getattr(vars(self)["__wrapped__"], name)
Overridable.__reduce__ = lambda self: self.__qualname__
Overridable.__repr__ = lambda self: repr(self.__wrapped__)


def overridable(function: AnyFunction) -> AnyFunction:
    """Lets subclasses and modes take over the calls of a function, as they can a binding's."""
    return cast(AnyFunction, functools.update_wrapper(Overridable(function), function))


def make_overridable(namespace: dict[str, Any], names: Iterable[str] | None = None) -> None:
    """Applies `overridable` to a module's public functions, there and where they are defined."""
    for name in names or [name for name in namespace if not name.startswith("_")]:
        function = namespace[name]
        if isinstance(function, types.FunctionType):
            namespace[name] = overridable(function)
            home = vars(sys.modules[function.__module__])
            if home.get(own_name := function.__name__) is function:
                home[own_name] = namespace[name]


vars(_C).update(
    DisableTorchFunction=DisableTorchFunction,
    DisableTorchFunctionSubclass=DisableTorchFunctionSubclass,
    _disabled_torch_function_impl=disabled_torch_function,
    _is_torch_function_enabled=lambda: state.disabled == _NOTHING,
    _is_torch_function_mode_enabled=state.has_mode,
    _len_torch_function_stack=lambda: len(state.modes),
)
