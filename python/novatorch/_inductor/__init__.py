"""The settings of PyTorch's code generator that programs touch."""

from novatorch._inductor import config

__all__ = ["config"]
