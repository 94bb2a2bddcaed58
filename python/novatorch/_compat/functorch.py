"""PyTorch's private `_C._functorch`, which libraries ask before they read or overwrite values."""

from __future__ import annotations

import enum
from types import SimpleNamespace

from novatorch import _C, Tensor, func
from novatorch._core import _vmap


class TransformType(enum.Enum):
    Grad, Jvp, Vmap = range(3)


def get_interpreter_stack() -> list[SimpleNamespace] | None:
    """The open levels of `vmap` and of forward mode. `grad` hands plain tensors to a function."""
    kinds = [TransformType.Vmap] * len(_vmap._randomness)
    kinds += [TransformType.Jvp] * _C._dual_levels().bit_count()
    return [SimpleNamespace(key=lambda kind=kind: kind) for kind in kinds] or None


def are_transforms_active() -> bool:
    return get_interpreter_stack() is not None


def is_batchedtensor(x: Tensor) -> bool:
    return _C._newest_level(x)[0] != 0


def get_unwrapped(x: Tensor) -> Tensor:
    return func.debug_unwrap(x, recurse=False)


is_functorch_wrapped_tensor = is_legacy_batchedtensor = is_batchedtensor
