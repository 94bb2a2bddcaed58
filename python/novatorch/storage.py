"""The memory under a tensor, as bytes. Libraries such as `safetensors` work through it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import novatorch
from novatorch import _C, Tensor
from novatorch._core._typed_tensors import PREFIXES
from novatorch._core._types import DTYPES

_WIDEST_ITEM = 8  # bytes


class _Storage:
    """What the two kinds of storage have in common, over a vector of their values."""

    _vector: Tensor
    is_sparse = False

    @classmethod
    def _over(cls, vector: Tensor) -> Self:
        storage = object.__new__(cls)
        storage._vector = vector
        return storage

    def _like(self, vector: Tensor) -> Any:
        """A class that stands for one dtype and device cannot hold any other."""
        return (TypedStorage if isinstance(self, TypedStorage) else type(self))._over(vector)

    def _as_values(self, dtype: novatorch.dtype | None) -> Tensor:
        """A vector over the memory, which may be taken for any dtype if it is untyped."""
        if isinstance(self, UntypedStorage):
            return TypedStorage(wrap_storage=self, dtype=dtype or _C.get_default_dtype())._vector
        if dtype not in (None, self.dtype):
            raise RuntimeError(f"Expected a Storage of type {dtype}, but got one of {self.dtype}")
        return self._vector

    def _readable(self) -> Tensor:
        if self._vector.is_meta:
            raise NotImplementedError("Not available for the meta device, which holds no values")
        return self._vector

    @property
    def dtype(self) -> novatorch.dtype:
        return self._vector.dtype

    @property
    def device(self) -> novatorch.device:
        return self._vector.device

    @property
    def is_cuda(self) -> bool:
        return self._vector.is_cuda

    @property
    def _cdata(self) -> int:
        return _C._storage_id(self._vector)

    def get_device(self) -> int:
        return self._vector.get_device()

    def nbytes(self) -> int:
        return self._vector.nbytes

    def element_size(self) -> int:
        return self.dtype.itemsize

    def size(self) -> int:
        return len(self._vector)

    __len__ = size

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def data_ptr(self) -> int:
        return 0 if self._vector.is_meta else self._vector.data_ptr()

    def untyped(self) -> UntypedStorage:
        if isinstance(self, UntypedStorage):
            return self
        return UntypedStorage._over(self._vector.view(novatorch.uint8))

    def tolist(self) -> Any:
        return self._readable().tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(self._vector[index].contiguous())
        return self._readable()[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        if isinstance(value, _Storage):
            raise RuntimeError("a storage cannot be assigned to an item; use copy_")
        self._vector[index] = value

    def __repr__(self) -> str:
        values = "..." if self._vector.is_meta else " " + "\n ".join(map(str, self))
        dtype = f"dtype={self.dtype}, " if isinstance(self, TypedStorage) else ""
        name = "TypedStorage" if dtype else "UntypedStorage"
        return f"{values}\n[torch.storage.{name}({dtype}device={self.device}) of size {len(self)}]"

    def fill_(self, value: Any) -> Self:
        self[:] = value
        return self

    def copy_(self, source: _Storage, non_blocking: bool = False) -> Self:
        """Takes the bytes of a storage of the same size."""
        if source.nbytes() != self.nbytes():
            raise RuntimeError(
                f"copy_: the size does not match: got {source.nbytes()} bytes for {self.nbytes()}"
            )
        self.untyped()._vector.copy_(source.untyped()._vector, non_blocking)
        return self

    def clone(self) -> Any:
        return self._like(self._vector.clone())

    __copy__ = clone

    def new(self) -> Any:
        """An empty storage of the same kind."""
        return self._like(self._vector.new_empty(0))

    def to(self, *, device: Any, non_blocking: bool = False) -> Any:
        moved = self._vector.to(device, non_blocking=non_blocking)
        return self if moved is self._vector else self._like(moved)

    def cpu(self) -> Any:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Any:
        return self.to(device=novatorch.cuda.devices.gpu(device), non_blocking=non_blocking)

    def pin_memory(self) -> Any:
        return self._like(self._vector.pin_memory())

    def resize_(self, size: int) -> Self:
        """Grows, for all its tensors. It cannot shrink, since they would reach past its end."""
        if size < len(self):
            raise NotImplementedError("a storage cannot shrink; assign to its tensors' .data")
        self._vector.resize_(size)
        return self

    def share_memory_(self) -> Self:
        if self._vector.is_meta:
            raise RuntimeError("share_memory_: it is only available on CPU and CUDA")
        self._vector.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self._vector.is_shared()

    def is_pinned(self) -> bool:
        return self._vector.is_pinned()

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage_over, (self._vector, isinstance(self, TypedStorage))


def _storage_over(vector: Tensor, is_typed: bool) -> _Storage:
    return (TypedStorage if is_typed else UntypedStorage)._over(vector)


def _new_vector(contents: int | Sequence[Any], dtype: novatorch.dtype, device: Any) -> Tensor:
    if isinstance(contents, int):
        return novatorch.empty(contents, dtype=dtype, device=device)
    vector = novatorch.tensor(contents, dtype=dtype, device=device)
    if vector.ndim != 1:
        raise TypeError("a storage is made from its size, or from a flat sequence of its values")
    return vector


def _copy_of_buffer(buffer: Any, byte_order: str, count: int, offset: int, dtype: Any) -> Tensor:
    if byte_order not in ("big", "little", "native"):
        raise ValueError(f"from_buffer: got {byte_order!r}; pass 'big', 'little' or 'native'")
    is_bool = dtype is novatorch.bool
    values = _C.frombuffer(
        buffer, dtype=novatorch.uint8 if is_bool else dtype, count=count, offset=offset
    )
    if byte_order in ("native", sys.byteorder) or is_bool:
        return values.to(dtype, copy=True)
    return (
        values.view(novatorch.uint8)
        .view(-1, dtype.to_real().itemsize)
        .flip(1)
        .flatten()
        .view(dtype)
    )


class UntypedStorage(_Storage):
    """A run of bytes on a device. A slice of it shares its memory."""

    def __init__(self, size: int | Sequence[int] = 0, *, device: Any = None) -> None:
        self._vector = _new_vector(size, novatorch.uint8, device)

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map the first `nbytes` of a file. With `shared`, writes reach the file."""
        return cls._over(novatorch.from_file(filename, shared, nbytes, dtype=novatorch.uint8))

    @classmethod
    def from_buffer(
        cls,
        buffer: Any,
        byte_order: str = "native",
        count: int = -1,
        offset: int = 0,
        *,
        dtype: Any,
    ) -> UntypedStorage:
        """A copy of `count` values of `dtype`, from the byte `offset` on."""
        return cls._over(
            _copy_of_buffer(buffer, byte_order, count, offset, dtype).view(novatorch.uint8)
        )


class TypedStorage(_Storage):
    """A storage as values of one dtype: new ones, or those in `wrap_storage`."""

    def __init__(
        self,
        size: int | Sequence[Any] = 0,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: novatorch.dtype | None = None,
        device: Any = None,
        _internal: bool = False,  # in PyTorch it silences a warning that the class is deprecated
    ) -> None:
        if wrap_storage is None:
            self._vector = _new_vector(size, dtype or novatorch.get_default_dtype(), device)
            return
        if not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"wrap_storage must be an UntypedStorage, not {type(wrap_storage)}")
        if dtype is None or device is not None or size != 0:
            raise RuntimeError("with wrap_storage, pass a dtype, and no size or device")
        usable = len(wrap_storage) - len(wrap_storage) % dtype.itemsize
        self._vector = wrap_storage._vector[:usable].view(dtype)

    _untyped_storage = property(_Storage.untyped)

    def type(self, dtype: str | None = None, non_blocking: bool = False) -> Any:
        """A name such as "torch.FloatStorage", or a copy of the type with that name."""
        if dtype is None:
            return self._vector.type().replace("Tensor", "Storage")
        return self._like(self._vector.type(dtype.replace("Storage", "Tensor"), non_blocking))


def _add_cast(name: str, dtype: novatorch.dtype) -> None:
    def cast(self: _Storage) -> TypedStorage:
        return TypedStorage._over(self._vector.to(dtype, copy=True))

    cast.__name__, cast.__doc__ = name, f"A copy, converted to {dtype._name}."
    setattr(_Storage, name, cast)


class _FixedType(type):
    dtype: novatorch.dtype
    _device_type: str

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            TypedStorage in type(instance).__mro__
            and instance.dtype is cls.dtype
            and instance.device.type == cls._device_type
        )


class _FixedStorage(TypedStorage, metaclass=_FixedType):
    """The base of FloatStorage and its kin, which stand for a dtype on a type of device."""

    _device_type: ClassVar[str]

    def __init__(self, size: int | Sequence[Any] = 0, *, wrap_storage: Any = None) -> None:
        device = self._device_type if wrap_storage is None else None
        super().__init__(size, wrap_storage=wrap_storage, dtype=self.dtype, device=device)

    @classmethod
    def _host_dtype(cls) -> Any:
        if cls._device_type != "cpu":
            raise RuntimeError("Not available for CUDA storage; make one on the CPU, and move it")
        return cls.dtype

    @classmethod
    def from_buffer(
        cls, buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0
    ) -> Self:
        """A copy of `count` values, from the byte `offset` on."""
        return cls._over(_copy_of_buffer(buffer, byte_order, count, offset, cls._host_dtype()))

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, size: int = 0
    ) -> Self:
        """Map the first `size` values of a file. With `shared`, writes reach the file."""
        return cls._over(novatorch.from_file(filename, shared, size, dtype=cls._host_dtype()))


def _fixed_classes(device_type: str, module: str) -> dict[str, Any]:
    shared = {"_device_type": device_type, "__module__": module}
    return {
        f"{prefix}Storage": _FixedType(
            f"{prefix}Storage", (_FixedStorage,), {"dtype": DTYPES[name], **shared}
        )
        for name, prefix in PREFIXES.items()
    }


CPU_CLASSES = _fixed_classes("cpu", "novatorch")
globals().update(CPU_CLASSES, Storage=CPU_CLASSES["FloatStorage"])
CUDA_CLASSES = _fixed_classes("cuda", "novatorch.cuda")
for _name, _prefix in PREFIXES.items():
    _add_cast(_prefix.lower().replace("complex", "complex_"), DTYPES[_name])


def is_storage(obj: object) -> bool:
    """Whether `obj` is a storage."""
    return isinstance(obj, _Storage)


def storage_of(x: Tensor) -> UntypedStorage:
    """All the memory of which x is a view."""
    plain = _C._make_subclass(Tensor, x, False).as_strided([0], [1], 0).view(novatorch.uint8)
    return UntypedStorage._over(plain.as_strided([_C._storage_bytes(x)], [1], 0))


def class_of(x: Tensor) -> Any:
    """What `x.storage_type()` returns."""
    classes = CUDA_CLASSES if x.is_cuda else CPU_CLASSES
    return (
        classes[f"{PREFIXES[x.dtype._name]}Storage"] if x.dtype._name in PREFIXES else TypedStorage
    )


def view_for(
    x: Tensor,
    source: Tensor | _Storage | None,
    offset: int | None,
    size: Sequence[int] | None,
    stride: Sequence[int] | None,
) -> Tensor:
    """What `x.set_` makes of x."""
    if source is None:
        return x.new_empty(0)
    values = source.detach() if isinstance(source, Tensor) else source._as_values(x.dtype)
    if values.dtype != x.dtype:
        raise RuntimeError(f"set_: got a source of {values.dtype} for a tensor of {x.dtype}")
    if size is None:
        return values[offset:] if offset else values
    strides = stride or novatorch.empty(size, device="meta").stride()
    start = values.storage_offset() + (offset or 0)
    if all(size):  # as in PyTorch, the storage grows to hold the view
        end = (
            start + 1 + sum((count - 1) * step for count, step in zip(size, strides, strict=False))
        )
        if end * x.itemsize > _C._storage_bytes(values):
            values.as_strided([0], [1], 0).resize_(end)
    return values.as_strided(size, strides, start)


def asarray(
    obj: Any,
    *,
    dtype: novatorch.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor of values, an array, a buffer or a storage, with their memory where it can be."""
    if isinstance(obj, UntypedStorage):
        is_aligned = obj.data_ptr() % _WIDEST_ITEM == 0  # its user may view it as any dtype
        obj = (obj if is_aligned else obj.clone())._as_values(dtype)
    elif isinstance(obj, TypedStorage):
        obj = obj._vector
    elif isinstance(obj, bytes | bytearray | memoryview):
        obj = novatorch.frombuffer(obj, dtype=dtype or novatorch.get_default_dtype())
    shared = novatorch.as_tensor(obj)
    result = novatorch.as_tensor(obj, dtype=dtype, device=device)
    if copy is False and result.data_ptr() != shared.data_ptr():
        raise ValueError("asarray: this conversion needs a copy, and copy is False")
    result = result.clone() if copy else result
    return result if requires_grad is None else result.detach().requires_grad_(requires_grad)
