"""The memory under a tensor, as bytes. Libraries such as `safetensors` work through it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Self

import novatorch
from novatorch import _C, Tensor
from novatorch._core._types import DTYPES

_WIDEST_ITEM = 8  # bytes


class _Storage:
    """What the two kinds of storage have in common, over a vector of their values."""

    _bytes: Tensor
    dtype = DTYPES["uint8"]

    def _values(self) -> Tensor:
        return self._bytes[: len(self) * self.dtype.itemsize].view(self.dtype)

    def _like(self, values: Tensor) -> Self:
        twin = object.__new__(type(self))
        twin._bytes, twin.dtype = values.view(novatorch.uint8), self.dtype
        return twin

    @property
    def device(self) -> novatorch.device:
        return self._bytes.device

    @property
    def is_cuda(self) -> bool:
        return self._bytes.is_cuda

    @property
    def _cdata(self) -> int:
        return _C._storage_id(self._bytes)

    def nbytes(self) -> int:
        return len(self._bytes)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def data_ptr(self) -> int:
        return self._bytes.data_ptr()

    def untyped(self) -> UntypedStorage:
        return self if isinstance(self, UntypedStorage) else UntypedStorage(self._bytes)

    def tolist(self) -> Any:
        return self._values().tolist()

    def __getitem__(self, index: int | slice) -> Any:
        part = self._values()[index]
        return self._like(part) if isinstance(index, slice) else part.item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._values()[index] = value

    def fill_(self, value: Any) -> Self:
        self[:] = value
        return self

    def copy_(self, source: _Storage, non_blocking: bool = False) -> Self:
        self._values().copy_(source._values(), non_blocking)
        return self

    def clone(self) -> Self:
        return self._like(self._bytes.clone())

    def to(self, *, device: Any, non_blocking: bool = False) -> Self:
        return self._like(self._bytes.to(device, non_blocking=non_blocking))

    def cpu(self) -> Self:
        return self.to(device="cpu")

    def resize_(self, size: int) -> Self:
        """Grows, for all its tensors. It cannot shrink, since they would reach past its end."""
        if size < len(self):
            raise NotImplementedError("a storage cannot shrink; assign to its tensors' .data")
        self._bytes.resize_(size * self.dtype.itemsize)
        return self

    def share_memory_(self) -> Self:
        self._bytes.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self._bytes.is_shared()

    def is_pinned(self) -> bool:
        return self._bytes.is_pinned()


class UntypedStorage(_Storage):
    """A run of bytes on a device. A slice of it shares its memory."""

    def __init__(self, size: int | Sequence[int] | Tensor = 0, *, device: Any = None) -> None:
        if isinstance(size, Tensor):
            self._bytes = size
        elif isinstance(size, int):
            self._bytes = novatorch.empty(size, dtype=self.dtype, device=device)
        else:
            self._bytes = novatorch.tensor(size, dtype=self.dtype, device=device)

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map the first `nbytes` of a file. With `shared`, writes reach the file."""
        return cls(novatorch.from_file(filename, shared, nbytes, dtype=novatorch.uint8))


class TypedStorage(_Storage):
    """A storage as values of one dtype."""

    def __init__(self, *, wrap_storage: UntypedStorage, dtype: novatorch.dtype) -> None:
        self._bytes, self.dtype = wrap_storage._bytes, dtype

    _untyped_storage = property(_Storage.untyped)


def storage_of(x: Tensor) -> UntypedStorage:
    """All the memory of which x is a view."""
    plain = _C._make_subclass(Tensor, x, False).as_strided([0], [1], 0).view(novatorch.uint8)
    return UntypedStorage(plain.as_strided([_C._storage_bytes(x)], [1], 0))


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
    if source.dtype != x.dtype and not isinstance(source, UntypedStorage):
        raise RuntimeError(f"set_: got a source of {source.dtype} for a tensor of {x.dtype}")
    if isinstance(source, Tensor):
        values = source.detach()
    else:
        values = TypedStorage(wrap_storage=source.untyped(), dtype=x.dtype)._values()
    if size is None:
        return values[offset:] if offset else values
    strides = stride or novatorch.empty(size, device="meta").stride()
    return values.as_strided(size, strides, values.storage_offset() + (offset or 0))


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
        obj = (obj._bytes if is_aligned else obj._bytes.clone()).view(
            dtype or novatorch.get_default_dtype()
        )
    elif isinstance(obj, bytes | bytearray | memoryview):
        obj = novatorch.frombuffer(obj, dtype=dtype or novatorch.get_default_dtype())
    shared = novatorch.as_tensor(obj)
    result = novatorch.as_tensor(obj, dtype=dtype, device=device)
    if copy is False and result.data_ptr() != shared.data_ptr():
        raise ValueError("asarray: this conversion needs a copy, and copy is False")
    result = result.clone() if copy else result
    return result if requires_grad is None else result.detach().requires_grad_(requires_grad)
