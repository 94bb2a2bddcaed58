"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

from novatorch import Tensor, empty

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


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


class _Uninitialized(Tensor):
    """Has a device and a dtype, but no shape yet."""

    _cls_to_become: ClassVar[type[Tensor]]

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Give this very object memory, so that an optimizer that holds it stays valid."""
        self.__class__ = self._cls_to_become  # type: ignore[assignment]
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError("this tensor of a lazy layer has no shape yet; call the layer first")

    numel = size = uniform_ = normal_ = fill_ = zero_ = _refuse

    def detach(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter of a lazy layer, before its first input."""

    _cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(_Uninitialized):
    """A buffer of a lazy layer, before its first input."""

    _cls_to_become = Tensor

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Any:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


def is_lazy(param: object) -> bool:
    """Whether it is a parameter or a buffer that has no shape yet."""
    return isinstance(param, _Uninitialized)
