"""Tensors in memory that processes share, and how `multiprocessing` sends them.

The memory is a nameless file, so nothing is left behind by a process that is killed. Small storages
lie side by side in one such file, since each costs two descriptors.

A GPU tensor is copied instead, and a write that the other side would miss raises.
"""

from __future__ import annotations

import mmap
import os
import sys
import threading
import weakref
from multiprocessing import context
from typing import Any

from novatorch import _C
from novatorch._core._copying import Placement, placement_of, reduce, view_in
from novatorch._core._files import nameless_file, redeem, ticket_for
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES

_POOL_BYTES, _MOST_POOLED_BYTES, _ALIGNMENT_BYTES = 16 << 20, 2 << 20, 64


def _keep_descriptors_available(descriptor: int) -> None:
    """The usual soft limit of 1,024 would be used up by 500 large tensors, or by a full queue."""
    if sys.platform == "win32":  # which has a fixed limit of 8,192
        return
    import resource

    os.close(lowest_free := os.dup(descriptor))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 2 * lowest_free:
        wanted = 2 * soft if hard == resource.RLIM_INFINITY else min(2 * soft, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Segment(mmap.mmap):
    """A mapped file. The tensors in it keep it alive."""

    def __new__(cls, descriptor: int, size_bytes: int) -> _Segment:
        return super().__new__(cls, descriptor, size_bytes)

    def __init__(self, descriptor: int, size_bytes: int) -> None:
        _keep_descriptors_available(descriptor)
        self.descriptor, self.used_bytes = descriptor, 0
        self.requested: set[int] = set()  # the offsets that `share_memory_` was called for
        self.address = _C.frombuffer(self, dtype=DTYPES["uint8"]).data_ptr()
        weakref.finalize(self, os.close, descriptor).atexit = False  # queues flush at exit

    def __reduce__(self) -> tuple[Any, ...]:
        _keep_descriptors_available(self.descriptor)
        return _open_segment, (ticket_for(self.descriptor), len(self))

    def take(self, offset: int, size_bytes: int) -> Tensor:
        return _C.frombuffer(self, dtype=DTYPES["uint8"], count=size_bytes, offset=offset)


_segments: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()  # by storage
_received: weakref.WeakValueDictionary[Any, _Segment] = weakref.WeakValueDictionary()  # by file
_pool: dict[int, _Segment] = {}  # by process; it outlives its tensors, so that the next share it
_lock = threading.Lock()


def _open_segment(ticket: Any, size_bytes: int) -> _Segment | None:
    """None if the sender has ended, since it is the sender that hands over the descriptor."""
    try:
        descriptor = redeem(ticket)
    except ConnectionError:
        return None
    status = os.fstat(descriptor)
    file = status.st_dev, status.st_ino
    segment = _received.get(file)
    if segment is None:
        segment = _received[file] = _Segment(descriptor, size_bytes)
    else:
        os.close(descriptor)
    return segment


def _new_segment(size_bytes: int) -> _Segment:
    descriptor = nameless_file("novatorch-shared")
    os.ftruncate(descriptor, size_bytes)
    return _Segment(descriptor, size_bytes)


def _allocate(size_bytes: int) -> tuple[_Segment, int]:
    """A segment, and an offset in it."""
    if size_bytes > _MOST_POOLED_BYTES:
        return _new_segment(size_bytes), 0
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


def _move(x: Tensor) -> tuple[_Segment, int] | None:
    """Moves the storage of a CPU tensor to shared memory, and tells where it is."""
    size_bytes = _C._storage_bytes(x)
    if not x.is_cpu or not size_bytes:
        return None
    with _lock:
        if place := _place_of(x):
            return place
        segment, offset = _allocate(size_bytes)
        _C._move_storage(x, segment.take(offset, size_bytes))
        _segments[_C._storage_id(x)] = segment
    return segment, offset


def share(x: Tensor) -> None:
    if place := _move(x):
        place[0].requested.add(place[1])


def _rebuild(
    cls: type,
    storage: tuple[_Segment | None, int, int],
    description: tuple[Any, Placement, bool],
    values: bytearray | None,
) -> Any:
    (segment, offset, size_bytes), (dtype, place, requires_grad) = storage, description
    if segment is not None:
        memory = segment.take(offset, size_bytes)
        _segments[_C._storage_id(memory)] = segment
        if values is None:
            segment.requested.add(offset)
        return _C._make_subclass(cls, view_in(memory, dtype, place), requires_grad)
    if values is None:
        raise ConnectionError(
            "the process that sent this shared tensor has ended; keep it running until the tensor "
            "is received, or send a clone()"
        )
    flat = _C.frombuffer(values, dtype=dtype) if values else _C.empty(0, dtype=dtype, device="cpu")
    return _C._make_subclass(cls, flat.view(place[0]).clone(), requires_grad)


def _rebuild_sealed(rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    family = arguments[3]  # tensors that overlap are gathered in its memory, one by one
    if family.memory is not None:
        _C._unseal(family.memory)
    x = rebuild(*arguments)
    _C._seal(x if family.memory is None else family.memory)
    return x


def _seal_while_running(x: Tensor, child: Any) -> None:
    """`child` is the `Popen` of a process, whose `poll` is how its parent learns of its end."""
    if not hasattr(child, "sealed_tensors"):
        sealed = child.sealed_tensors = []
        reference, poll = weakref.ref(child), type(child).poll

        def unseal() -> None:
            while sealed:
                _C._unseal(sealed.pop())

        def poll_and_unseal(*flags: int) -> int | None:
            status: int | None = poll(reference(), *flags)
            if status is not None:
                unseal()
            return status

        child.poll = poll_and_unseal
        weakref.finalize(child, unseal)  # it may fail to start
    _C._seal(x)
    child.sealed_tensors.append(x.detach())


def send(x: Tensor) -> tuple[Any, ...]:
    """What `__reduce_ex__` gives to `multiprocessing`."""
    with DisableTorchFunctionSubclass():
        child = context.get_spawning_popen()
        if x.is_cuda:
            rebuild, arguments, *attributes = reduce(x)
            if child is not None:
                _seal_while_running(x, child)
            return _rebuild_sealed, (rebuild, arguments), *attributes
        place = _move(x)
        if place is None:
            return reduce(x)
        # A queue's reader may outlive the sender, so the values go along, unless the program asked
        # for shared memory, as it does to save that copy.
        values = None if child is not None or place[1] in place[0].requested else _C._to_bytes(x)
        description = x.dtype, placement_of(x), x.requires_grad
        arguments = type(x), (*place, _C._storage_bytes(x)), description, values
        return _rebuild, arguments, vars(x) or None


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)  # a queue's thread may have held it
