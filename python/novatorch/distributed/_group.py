"""Joining and leaving the group of all ranks."""

from __future__ import annotations

import atexit
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import novatorch
from novatorch import _C

if TYPE_CHECKING:
    from datetime import timedelta

_BACKENDS = "nccl", "mpi", "gloo"


class ProcessGroup:
    """The ranks that take part in a collective."""

    def __init__(self, handle: object, backend: str) -> None:
        self._handle = handle
        self.backend = backend

    def rank(self) -> int:
        return _C._group_place(self)[0]

    def size(self) -> int:
        return _C._group_place(self)[1]

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self


class group:
    """`group.WORLD` is the default group, or None before `init_process_group`."""

    WORLD: ProcessGroup | None = None


_default = group  # functions have a parameter of that name


def chosen(group: ProcessGroup | None) -> ProcessGroup:
    """The group itself, or the default one."""
    if _default.WORLD is None:
        raise ValueError(
            "Default process group has not been initialized; call init_process_group first."
        )
    return group or _default.WORLD


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _default.WORLD is not None


def is_torchelastic_launched() -> bool:
    """Whether `torchrun` started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _checked_backend(backend: str) -> str:
    """One name, or one for each kind of device, as in "cpu:gloo,cuda:nccl"."""
    if any(part.rpartition(":")[2] not in _BACKENDS for part in backend.lower().split(",")):
        raise ValueError(f"backend is {backend!r}; choose from {', '.join(_BACKENDS)}")
    return backend.lower()


def _meeting_point(init_method: str | None) -> tuple[str | None, int]:
    if init_method in (None, "env://"):
        return None, 0
    address, _, port = str(init_method).removeprefix("tcp://").rpartition(":")
    if not str(init_method).startswith("tcp://") or not address or not port.isdecimal():
        raise ValueError(f"init_method is {init_method!r}; pass 'env://' or 'tcp://HOST:PORT'")
    return address, int(port)


def _place(rank: int, world_size: int) -> tuple[int, int]:
    """Zeros leave both to the launcher."""
    if rank == world_size == -1:
        return 0, 0
    size = int(os.environ.get("WORLD_SIZE", 0)) if world_size == -1 else world_size
    rank = int(os.environ.get("RANK", 0 if size == 1 else -1)) if rank == -1 else rank
    if not 0 <= rank < size:
        raise ValueError(f"got rank {rank} of {size}; pass both rank and world_size, or neither")
    return rank, size


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Wait for all ranks. Size and rank come from the launcher unless given.

    `backend` is "nccl", the default where there is a GPU, or "mpi", for which "gloo" also stands.
    A rank that keeps the others waiting for `timeout`, by default ten minutes, ends the job.
    """
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice!")
    if store is not None:
        raise NotImplementedError("init_process_group: there are no stores; pass an init_method")
    backend = _checked_backend(backend or ("nccl" if novatorch.cuda.is_available() else "gloo"))
    nccl = backend == "nccl" or ("nccl" in backend and novatorch.cuda.is_available())
    seconds = timeout.total_seconds() if timeout else 0
    handle = _C._group_new(nccl, *_place(rank, world_size), *_meeting_point(init_method), seconds)
    _default.WORLD = ProcessGroup(handle, backend)
    if device_id is not None:  # the first collective binds the group to its GPU
        _C._transfer_wait(_C._all_reduce(handle, novatorch.zeros(1, device=device_id), "SUM"))


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave a group. After leaving the default one, `init_process_group` can be called again."""
    if chosen(group) is _default.WORLD:
        leaving, _default.WORLD = _default.WORLD, None
        _C._group_leave(leaving)


@atexit.register
def _leave_at_exit() -> None:
    if is_initialized():
        destroy_process_group()


def new_group(
    ranks: Sequence[int] | None = None, timeout: Any = None, backend: str | None = None
) -> ProcessGroup:
    """Another name for the group of all ranks, which takes tensors on any device."""
    world = chosen(None)
    if ranks is not None and sorted(ranks) != list(range(world.size())):
        raise NotImplementedError(
            f"new_group: got ranks {list(ranks)}, but a group must have all {world.size()}"
        )
    if timeout is not None and world.size() > 1:
        raise NotImplementedError("new_group: a job has one timeout; pass it to init_process_group")
    return ProcessGroup(world._handle, _checked_backend(backend or world.backend))


def get_rank(group: ProcessGroup | None = None) -> int:
    return chosen(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return chosen(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    return chosen(group).backend
