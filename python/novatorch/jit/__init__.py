"""TorchScript's decorators and annotations. The code runs as plain Python; nothing is exported."""

from collections.abc import Callable
from typing import Any, Final, Generic, TypeVar

from novatorch.nn.modules.module import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "fork",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_method",
    "unused",
    "wait",
]

Value = TypeVar("Value")


class ScriptModule(Module):
    """A plain module, for classes that derive from it. `script` makes none."""


def script(obj: Value) -> Value:
    """The function or module itself."""
    return obj


def ignore(drop: Any = False, **options: Any) -> Any:
    """Leaves a function as it is, also as a decorator with arguments."""
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: Value) -> Value:
    """The value itself."""
    return the_value


class Future(Generic[Value]):
    """The result of `fork`, which is complete from the start."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def wait(self) -> Value:
        """The result."""
        return self._value


def fork(func: Callable[..., Value], *args: Any, **kwargs: Any) -> Future[Value]:
    """Calls the function at once, as PyTorch does outside of TorchScript."""
    return Future(func(*args, **kwargs))


def wait(future: Future[Value]) -> Value:
    """The result of what `fork` called."""
    return future.wait()


def is_scripting() -> bool:
    """False: the code is plain Python."""
    return False


export = unused = script_method = script
is_tracing = is_scripting
