"""Aliases for annotations, as in torch.types."""

from novatorch._core import _types

Device = _types.Device | None
Number = int | float | bool
