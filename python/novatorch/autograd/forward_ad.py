"""Forward-mode derivatives with dual tensors.

A dual tensor is recorded like one that requires grad, and `unpack_dual` works out the tangent.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd._tangents import forward_mode, linearized, variable_for


class UnpackedDualTensor(NamedTuple):
    """A tensor's value, and its derivative in forward mode."""

    primal: Tensor
    tangent: Tensor | None


class _Level(threading.local):
    duals: list[Tensor] | None = None
    tangents: list[Tensor]


_level = _Level()


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """The block in which tensors have tangents."""
    if _level.duals is not None:
        raise RuntimeError("dual_level: these blocks cannot be nested; use func.jvp")
    _level.duals, _level.tangents = [], []
    try:
        with forward_mode(_level.duals):
            yield 0
    finally:
        _level.duals, _level.tangents = None, []


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """The tensor with a tangent, which passes to whatever is computed from it."""
    if _level.duals is None or level:
        raise RuntimeError("make_dual: call it inside `with dual_level():`")
    if not _C.is_grad_enabled():
        raise RuntimeError("make_dual: it needs gradients to be enabled; or use func.jvp")
    if tangent.shape != tensor.shape:
        raise RuntimeError(f"make_dual: got a tangent {tangent.shape} for a tensor {tensor.shape}")
    _level.duals.append(variable_for(tensor))
    _level.tangents.append(tangent)
    return _level.duals[-1]


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The value and the tangent, which is None if no dual tensor led to it."""
    if not _level.duals or level or not tensor.requires_grad:
        return UnpackedDualTensor(tensor, None)
    duals, tangents = _level.duals, _level.tangents
    if not _C._reaches_any([tensor], duals):
        return UnpackedDualTensor(tensor, None)
    fresh = [x for x in duals if x.is_leaf]
    tracked = _C.is_grad_enabled() and _C._reaches_other_leaves([tensor, *tangents], fresh)
    (tangent,) = linearized([tensor], duals)(tangents, tracked)
    return UnpackedDualTensor(tensor if tracked else tensor.detach(), tangent)
