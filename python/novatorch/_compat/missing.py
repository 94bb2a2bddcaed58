"""Errors for the names of PyTorch that novatorch lacks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import ModuleType
from typing import Any


@lru_cache  # programs probe for the same name again and again
def _nearest(name: str, candidates: tuple[str, ...]) -> str | None:
    import difflib

    def likeness(other: str) -> tuple[float, ...]:
        """Case only settles a tie."""
        pairs = (name.lower(), other.lower()), (name, other)
        return tuple(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return max(candidates, key=likeness, default=None)


def describe(parent: str, name: str, candidates: Iterable[str]) -> str:
    """Say that `parent` lacks the name, and which of its own is nearest."""
    public = tuple(other for other in candidates if not other.startswith("_"))
    other = _nearest(name, public)
    nearest = "" if other is None else f" The nearest name that it has is {parent}.{other}."
    return f"novatorch does not have {parent}.{name}, even if PyTorch does.{nearest}"


def _explain_in(module: ModuleType) -> None:
    own: Callable[[str], Any] | None = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        try:
            if own:
                return own(name)
        except AttributeError:
            pass
        plain = f"module {module.__name__!r} has no attribute {name!r}"
        if name.startswith("__"):  # Python itself asks for these
            raise AttributeError(plain)
        folders = vars(module).get("__path__", ())
        if any(os.path.isfile(f"{folder}/{name}.py") for folder in folders):
            raise AttributeError(f"{plain}: write `import {module.__name__}.{name}` first")
        offered = (key for key, value in vars(module).items() if _is_offered(value))
        raise AttributeError(f"{plain}: {describe(module.__name__, name, offered)}")

    vars(module)["__getattr__"] = __getattr__


def _is_offered(value: object) -> bool:
    """False for what a module only imported for its own use."""
    origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return origin is None or origin.startswith("novatorch")


def explain_missing_names() -> None:
    """Give the message to each public module of the package that is loaded by now."""
    for name, module in list(sys.modules.items()):
        is_public = name.partition(".")[0] == "novatorch" and "._" not in name
        if is_public and getattr(vars(module).get("__getattr__"), "__module__", None) != __name__:
            _explain_in(module)
