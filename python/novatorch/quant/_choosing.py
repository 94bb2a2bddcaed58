"""Which layers of a model a conversion takes."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable

from novatorch import nn


def _matches(name: str, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in (pattern, f"{pattern}.*"))


def not_skipped(
    op: str, model: nn.Module, layers: dict[str, nn.Linear], skip: Iterable[str] | str
) -> dict[str, nn.Linear]:
    """The layers that no pattern names. Each pattern must name a module, and a layer remain."""
    names = [name for name, _ in model.named_modules()]
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not any(_matches(name, pattern) for name in names):
            raise ValueError(f"{op}: skip has {pattern!r}, which names no module of the model")
        layers = {name: layer for name, layer in layers.items() if not _matches(name, pattern)}
    if not layers:
        raise ValueError(f"{op}: the model has no Linear layer left that can be converted")
    return layers
