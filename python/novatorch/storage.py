"""The memory under a tensor, as bytes. Libraries such as `safetensors` work through it."""

from __future__ import annotations

import os
from typing import Any

import novatorch
from novatorch import _C, Tensor

_WIDEST_ITEM = 8  # bytes


class UntypedStorage:
    """A run of bytes on a device. A slice of it shares its memory."""

    def __init__(self, size: int | Tensor = 0, *, device: Any = None) -> None:
        self._bytes = (
            novatorch.empty(size, dtype=novatorch.uint8, device=device)
            if isinstance(size, int)
            else size
        )

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map the first `nbytes` of a file. With `shared`, writes reach the file."""
        return cls(novatorch.from_file(filename, shared, nbytes, dtype=novatorch.uint8))

    @property
    def device(self) -> novatorch.device:
        return self._bytes.device

    def nbytes(self) -> int:
        return len(self._bytes)

    size = __len__ = nbytes

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def data_ptr(self) -> int:
        return self._bytes.data_ptr()

    def untyped(self) -> UntypedStorage:
        return self

    def __getitem__(self, index: int | slice) -> Any:
        part = self._bytes[index]
        return UntypedStorage(part) if isinstance(index, slice) else part.item()


def storage_of(x: Tensor) -> UntypedStorage:
    """All the memory of which x is a view."""
    whole = x.detach().as_strided([_C._storage_bytes(x) // x.itemsize], [1], 0)
    return UntypedStorage(whole.view(novatorch.uint8))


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
