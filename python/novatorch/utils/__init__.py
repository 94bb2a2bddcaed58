"""Helpers around training."""

from novatorch.utils import data, hooks

__all__ = ["data", "hooks"]
