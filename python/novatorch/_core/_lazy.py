"""The top-level names that load on first use, to keep the import short."""

from __future__ import annotations

import importlib
from typing import Any

import novatorch
from novatorch._compat import missing
from novatorch._core._typed_tensors import PREFIXES

_NAMESPACES = [
    "__config__",
    "fft",
    "futures",
    "gpt",
    "linalg",
    "profiler",
    "serialization",
    "special",
    "storage",
]
_HOMES = {
    "Future": "futures",
    "Profiler": "profiler",
    **dict.fromkeys(["GPT", "DecoderBlock", "GPTConfig"], "gpt"),
    **dict.fromkeys(["load", "save"], "serialization"),
    **dict.fromkeys(["TypedStorage", "UntypedStorage", "asarray", "is_storage"], "storage"),
    **{f"{prefix}Storage": "storage" for prefix in ["", *PREFIXES.values()]},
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
