"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from novatorch import Tensor, empty

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A tensor that is trained. It shares the memory of `data`, and has no history."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter: Self = Tensor._make_subclass(
            cls, empty(0) if data is None else data, requires_grad
        )
        return parameter

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor):
    """State that is not trained. Unless `persistent`, it is left out of `state_dict`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        values = empty(0) if data is None else data
        buffer = Tensor._make_subclass(cls, values, values.requires_grad)
        buffer.persistent = persistent
        return buffer
