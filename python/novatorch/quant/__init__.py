"""Narrow numbers."""

from novatorch._C import float8_linear
from novatorch.quant._training import Float8Linear, float8_training

__all__ = ["Float8Linear", "float8_linear", "float8_training"]
