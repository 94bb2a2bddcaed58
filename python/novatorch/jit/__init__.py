"""TorchScript's decorators and annotations. The code runs as plain Python; nothing is exported."""

from typing import Any, Final, TypeVar

from novatorch.nn.modules.module import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_method",
    "unused",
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


def is_scripting() -> bool:
    """False: the code is plain Python."""
    return False


export = unused = script_method = script
is_tracing = is_scripting
