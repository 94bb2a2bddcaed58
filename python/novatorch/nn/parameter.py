"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

from novatorch import _C, Tensor, empty
from novatorch._core._overrides import (
    class_overrides,
    disabled_torch_function,
    expect_passing_overrides,
)

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _MarkedType(type):
    """A tensor whose class overrides ops keeps that class as a parameter, and gets a mark."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if super().__instancecheck__(instance):
            return True
        mark = vars(cls).get("_mark")
        return bool(mark and isinstance(instance, Tensor) and vars(instance).get(mark))


def _leaf_of(cls: Any, data: Tensor | None, requires_grad: bool) -> Any:
    if hasattr(data, "_is_stored_as_tensor"):
        data = data.as_subclass(Tensor)  # type: ignore[union-attr]
    if data is None or "_mark" not in vars(cls) or not class_overrides(type(data)):
        return Tensor._make_subclass(cls, empty(0) if data is None else data, requires_grad)
    leaf = data.detach().requires_grad_(requires_grad)
    if type(leaf) is not type(data):
        raise RuntimeError(
            f"to make a {cls.__name__} of a {type(data).__name__}, its detach() must return one too"
        )
    setattr(leaf, cls._mark, True)
    return leaf


class Parameter(Tensor, metaclass=_MarkedType):
    """A tensor that is trained. It shares the memory of `data`, and has no history."""

    _mark = "_is_param"
    __torch_function__ = staticmethod(disabled_torch_function)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter: Self = _leaf_of(cls, data, requires_grad)
        return parameter

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor, metaclass=_MarkedType):
    """State that is not trained. Unless `persistent`, it is left out of `state_dict`."""

    _mark = "_is_buffer"
    __torch_function__ = staticmethod(disabled_torch_function)
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        buffer = _leaf_of(cls, data, data is not None and data.requires_grad)
        buffer.persistent = persistent
        return buffer


_unsized: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_WITHOUT_SHAPE = frozenset(
    "__hash__ __deepcopy__ __reduce_ex__ bfloat16 char copy_ cpu cuda double float get_device half "  # noqa: SIM905
    "int is_complex is_floating_point long requires_grad_ short to type".split()
)


def _watched(unsized: Any) -> Any:
    _unsized[id(unsized)] = unsized
    expect_passing_overrides(True)
    return unsized


class _Uninitialized(Tensor):
    """Has a device and a dtype, but no shape yet."""

    _cls_to_become: ClassVar[type[Tensor]]
    _overrides_in_passing = True

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__  # the package's own helpers, such as that of zero_grad, are no ops
        if name not in _WITHOUT_SHAPE and (hasattr(Tensor, name) or name in _C.__all__):
            cls._refuse()
        return disabled_torch_function(func, types, args, kwargs)

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Give this very object memory, so that an optimizer that holds it stays valid."""
        self.__class__ = self._cls_to_become  # type: ignore[assignment]
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        _unsized.pop(id(self), None)
        expect_passing_overrides(bool(_unsized))

    @staticmethod
    def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            "got an uninitialized parameter or buffer, which has no shape yet; call the layer first"
        )

    # A copy is not among the watched, and still refuses these.
    numel = size = uniform_ = normal_ = fill_ = zero_ = _refuse

    def share_memory_(self) -> NoReturn:
        raise RuntimeError("cannot share memory on an uninitialized tensor; call the layer first")

    def detach(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter of a lazy layer, before its first input."""

    _cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return _watched(super().__new__(cls, empty(0, device=device, dtype=dtype), requires_grad))


class UninitializedBuffer(_Uninitialized):
    """A buffer of a lazy layer, before its first input."""

    _cls_to_become = Tensor

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Any:
        values = empty(0, device=device, dtype=dtype)
        return _watched(Tensor._make_subclass(cls, values, requires_grad))


def is_lazy(param: object) -> bool:
    """Whether it is a parameter or a buffer that has no shape yet."""
    return isinstance(param, _Uninitialized)
