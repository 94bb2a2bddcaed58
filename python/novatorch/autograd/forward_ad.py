"""Forward-mode derivatives. Every op on a dual tensor also computes the tangents of its results."""

from __future__ import annotations

import threading
from typing import NamedTuple

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd.grad_mode import Mode

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    """A tensor's value, and its derivative in forward mode."""

    primal: Tensor
    tangent: Tensor | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.levels: list[int] = []


_thread = _Thread()


def enter_dual_level() -> int:
    """Opens a level, in which tensors can have tangents. Levels may be nested."""
    _thread.levels.append(_C._dual_level_begin())
    return _thread.levels[-1]


def exit_dual_level(*, level: int | None = None) -> None:
    """Ends the newest level, and drops its tangents."""
    if not _thread.levels or level not in (None, _thread.levels[-1]):
        raise RuntimeError("exit_dual_level: only the newest open level can be ended")
    _thread.levels.pop()
    _C._dual_level_end()


class dual_level(Mode):
    """The block in which tensors have tangents."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of the tensor with a tangent, which passes to whatever is computed from it."""
    if not _thread.levels:
        raise RuntimeError("make_dual: call it inside `with dual_level():`")
    return _C._make_dual(tensor, tangent, _thread.levels[-1] if level is None else level)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A view without the tangent, and the tangent, which is None if no dual tensor led to it."""
    if not _thread.levels:
        return UnpackedDualTensor(tensor, None)
    level = _thread.levels[-1] if level is None else level
    return UnpackedDualTensor(_C._primal_of(tensor, level), _C._tangent_of(tensor, level))
