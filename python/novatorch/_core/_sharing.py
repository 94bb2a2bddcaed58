"""Tensors in memory that processes share, and how `multiprocessing` sends them.

The memory is a nameless file, so nothing is left behind by a process that is killed. Small storages
lie side by side in one such file, since each costs two descriptors.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import warnings
import weakref
from multiprocessing import context, reduction
from typing import Any

from novatorch import _C
from novatorch._core._copying import Placement, placement_of, view_in
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES
from novatorch.nn.parameter import Buffer, Parameter

_POOL_BYTES, _MOST_POOLED_BYTES, _ALIGNMENT_BYTES = 16 << 20, 2 << 20, 64


class _Segment(mmap.mmap):
    """A mapped file. The tensors in it keep it alive."""

    def __new__(cls, descriptor: int, size_bytes: int) -> _Segment:
        return super().__new__(cls, descriptor, size_bytes)

    def __init__(self, descriptor: int, size_bytes: int) -> None:
        self.descriptor, self.used_bytes = descriptor, 0
        self.address = _C.frombuffer(self, dtype=DTYPES["uint8"]).data_ptr()
        weakref.finalize(self, os.close, descriptor).atexit = False  # queues flush at exit

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_segment, (reduction.DupFd(self.descriptor), len(self))

    def take(self, offset: int, size_bytes: int) -> Tensor:
        return _C.frombuffer(self, dtype=DTYPES["uint8"], count=size_bytes, offset=offset)


_segments: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()  # by storage
_received: weakref.WeakValueDictionary[Any, _Segment] = weakref.WeakValueDictionary()  # by file
_pool: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()  # by process
_lock = threading.Lock()


def _open_segment(handle: Any, size_bytes: int) -> _Segment:
    descriptor = handle.detach()
    status = os.fstat(descriptor)
    file = status.st_dev, status.st_ino
    segment = _received.get(file)
    if segment is None:
        segment = _received[file] = _Segment(descriptor, size_bytes)
    else:
        os.close(descriptor)
    return segment


def _new_segment(size_bytes: int) -> _Segment:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("novatorch-shared")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size_bytes)
    return _Segment(descriptor, size_bytes)


def _allocate(size_bytes: int) -> tuple[_Segment, int]:
    """A segment, and an offset in it."""
    if size_bytes > _MOST_POOLED_BYTES:
        return _new_segment(size_bytes), 0
    with _lock:
        segment = _pool.get(os.getpid())  # a forked child must not fill its parent's
        if segment is None or segment.used_bytes + size_bytes > _POOL_BYTES:
            segment = _pool[os.getpid()] = _new_segment(_POOL_BYTES)
        offset = segment.used_bytes
        segment.used_bytes += size_bytes + -size_bytes % _ALIGNMENT_BYTES
    return segment, offset


def _place_of(x: Tensor) -> tuple[_Segment, int] | None:
    """Where x's storage starts, if it is shared."""
    segment = _segments.get(_C._storage_id(x))
    if segment is None:
        return None
    offset = x.untyped_storage().data_ptr() - segment.address
    return (segment, offset) if 0 <= offset < len(segment) else None  # ids are used again


def is_shared(x: Tensor) -> bool:
    return x.is_cuda or _place_of(x) is not None


def share(x: Tensor) -> None:
    """Moves the storage of a CPU tensor to shared memory."""
    reduction.register(type(x), _reduce)
    size_bytes = _C._storage_bytes(x)
    if x.is_cpu and size_bytes and not is_shared(x):
        segment, offset = _allocate(size_bytes)
        _C._move_storage(x, segment.take(offset, size_bytes))
        _segments[_C._storage_id(x)] = segment


def _rebuild(
    cls: type, storage: tuple[_Segment, int, int], dtype: Any, place: Placement, trains: bool
) -> Any:
    segment, offset, size_bytes = storage
    memory = segment.take(offset, size_bytes)
    _segments[_C._storage_id(memory)] = segment
    return _C._make_subclass(cls, view_in(memory, dtype, place), trains)


def _reduce(x: Tensor) -> Any:
    """The arguments of a new process are shared. A queue shares what is already in such memory,
    and copies the rest, since it sends on another thread and its reader may outlive the sender."""
    with DisableTorchFunctionSubclass():
        if context.get_spawning_popen() is not None:
            if x.is_cuda:
                warnings.warn("a new process gets a copy of a GPU tensor", stacklevel=1)
            share(x)
        place = _place_of(x)
        if place is None:
            return x.__reduce_ex__(2)
        storage = *place, _C._storage_bytes(x)
        arguments = type(x), storage, x.dtype, placement_of(x), x.requires_grad
        return _rebuild, arguments, vars(x) or None


for _class in Tensor, Parameter, Buffer:
    reduction.register(_class, _reduce)
