"""FloatTensor, LongTensor and their kin: constructors that also work with isinstance."""

from __future__ import annotations

from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor

PREFIXES = {
    "bool": "Bool",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "Float",
    "float64": "Double",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}


def construct(arguments: tuple[Any, ...], dtype: _types.dtype, device: _types.Device) -> Tensor:
    """Sizes give unset values, and one sequence gives its own."""
    if len(arguments) == 1 and not isinstance(arguments[0], _C.Size):
        (only,) = arguments
        if isinstance(only, Tensor):
            return only.to(device, dtype)
        if hasattr(only, "_as_values"):  # a storage, whose memory it shares
            return only._as_values(dtype).detach()
        if hasattr(only, "__len__"):
            return _C.tensor(only, dtype=dtype, device=device)
    return _C.empty(*(arguments or (0,)), dtype=dtype, device=device)


def type_name(dtype: _types.dtype, is_cuda: bool) -> str:
    prefix = PREFIXES.get(dtype._name, dtype._name.capitalize().replace("Uint", "UInt"))
    return f"torch.{'cuda.' if is_cuda else ''}{prefix}Tensor"


class TensorType(type):
    """The class of FloatTensor and its kin, which stand for a dtype on a type of device."""

    dtype: _types.dtype
    is_cuda: bool

    def __init__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> None:
        if bases:  # its calls would give plain tensors
            raise TypeError(f"{bases[0].__name__} is not an acceptable base type; subclass Tensor")
        super().__init__(name, bases, members)

    def __call__(cls, *arguments: Any, device: _types.Device | None = None) -> Tensor:
        default = "cuda" if cls.is_cuda else "cpu"
        return construct(arguments, cls.dtype, default if device is None else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, Tensor)
            and instance.dtype is cls.dtype
            and instance.is_cuda == cls.is_cuda
        )


_TYPES = {
    type_name(_types.DTYPES[name], is_cuda): TensorType(
        f"{prefix}Tensor",
        (),
        {
            "dtype": _types.DTYPES[name],
            "is_cuda": is_cuda,
            "__module__": "novatorch.cuda" if is_cuda else "novatorch",
        },
    )
    for name, prefix in PREFIXES.items()
    for is_cuda in (False, True)
}


def type_named(name: str) -> Any:
    if name not in _TYPES:
        raise ValueError(f"type: got '{name}'; pass a dtype or a name such as 'torch.FloatTensor'")
    return _TYPES[name]
