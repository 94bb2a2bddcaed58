"""Aliases for annotations, as in torch.types."""

from novatorch import _types

Device = _types.Device | None
Number = int | float | bool
