"""The top-level names that load on first use, to keep the import short."""

from __future__ import annotations

import importlib
from typing import Any

import novatorch
from novatorch._compat import missing

_NAMESPACES = "fft", "futures", "gpt", "linalg", "profiler", "serialization", "special"
_HOMES = {
    "Future": "futures",
    "Profiler": "profiler",
    **dict.fromkeys(["GPT", "DecoderBlock", "GPTConfig"], "gpt"),
    **dict.fromkeys(["load", "save"], "serialization"),
}


def _rare_functions() -> dict[str, Any]:
    """There are none while their package is being imported."""
    return getattr(importlib.import_module("novatorch._core.rare"), "FUNCTIONS", {})


def all_names() -> list[str]:
    """The package's `__dir__`."""
    return sorted({*vars(novatorch), *_NAMESPACES, *_HOMES, *_rare_functions()})


def load_name(name: str) -> Any:
    """The package's `__getattr__`."""
    if name == "__all__":
        return [each for each in all_names() if not each.startswith("_")]
    if name in _NAMESPACES:
        found: Any = importlib.import_module(f"novatorch.{name}")
        missing.answer_for_missing_names()
    elif name in _HOMES:
        found = getattr(load_name(_HOMES[name]), name)
    elif not name.startswith("__") and name in _rare_functions():
        found = _rare_functions()[name]
    else:
        raise AttributeError(name)
    setattr(novatorch, name, found)
    return found
