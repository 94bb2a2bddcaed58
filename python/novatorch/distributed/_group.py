"""Joining and leaving groups of ranks."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import novatorch
from novatorch import _C

if TYPE_CHECKING:
    from datetime import timedelta

_BACKENDS = "nccl", "mpi", "gloo"
_DEFAULT_SECONDS = 600


class Backend(str):
    """The name of a back end, in lower case."""

    NCCL, MPI, GLOO, UNDEFINED = *_BACKENDS, "undefined"
    default_device_backend_map = {"cpu": GLOO, "cuda": NCCL}

    def __new__(cls, name: str) -> Any:
        return name.lower()


class FileStore:
    """A file in which the ranks meet, for `init_process_group`. It stores nothing else."""

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = file_name


class ProcessGroup:
    """The ranks that take part in a collective. `members` has their numbers in the whole job."""

    def __init__(self, handle: object, backend: str, members: Sequence[int]) -> None:
        self._handle = handle
        self.backend, self.members = backend, members
        self.groups_by_ranks: dict[tuple[int, ...], ProcessGroup] = {}  # the job's, for its meshes

    def rank(self) -> int:
        return -1 if self._handle is None else _C._group_place(self)[0]

    def size(self) -> int:
        return -1 if self._handle is None else len(self.members)

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self


class GroupMember:
    """The default group, or None before `init_process_group`; and a group without this rank."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = ProcessGroup(None, "undefined", ())


group = _default = GroupMember  # functions have a parameter of the first name
# A group is left when the program says so, and not when one rank drops its last reference.
_subgroups: list[ProcessGroup] = []


def chosen(group: ProcessGroup | None) -> ProcessGroup:
    """The group itself, or the default one."""
    if _default.WORLD is None:
        raise ValueError(
            "Default process group has not been initialized; call init_process_group first."
        )
    return group or _default.WORLD


def is_available() -> bool:
    return True


def is_nccl_available() -> bool:
    """Whether there is a GPU for it. The library itself is looked for when a group is made."""
    return sys.platform != "win32" and novatorch.cuda.is_available()


is_gloo_available = is_mpi_available = is_available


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


def _means_nccl(backend: str) -> bool:
    return backend == "nccl" or ("nccl" in backend and novatorch.cuda.is_available())


def _meeting_point(init_method: str | None) -> tuple[str | None, int]:
    if init_method in (None, "env://"):
        return None, 0
    address, _, port = str(init_method).removeprefix("tcp://").rpartition(":")
    if not str(init_method).startswith("tcp://") or not address or not port.isdecimal():
        raise ValueError(
            f"init_method is {init_method!r}; pass env://, tcp://HOST:PORT or file://PATH"
        )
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


def _join(nccl: bool, rank: int, size: int, address: str | None, port: int, seconds: float) -> Any:
    has_mpi_launcher = any(name in os.environ for name in ("PMI_FD", "PMI_PORT", "PMIX_RANK"))
    place = (rank, size) if size else (_C._world_rank(), _C._world_size())
    host = address or os.environ.get("MASTER_ADDR")
    if nccl or has_mpi_launcher or place[1] == 1 or not host or sys.platform == "win32":
        return _C._group_new(nccl, rank, size, address, port, seconds)
    from novatorch.distributed._meeting import standing_in_for_mpiexec

    port = port or int(os.environ.get("MASTER_PORT") or 29500)
    with standing_in_for_mpiexec(*place, host, port, seconds):
        return _C._group_new(nccl, *place, host, port, seconds)


def _join_by_file(nccl: bool, rank: int, size: int, path: str, seconds: float) -> Any:
    from pathlib import Path

    from novatorch.distributed._meeting import meet_in_file

    if sys.platform == "win32" and path[2:3] == ":":  # as in file:///C:/folder
        path = path.removeprefix("/")
    rank, size = (rank, size) if size else (_C._world_rank(), _C._world_size())
    address, port = meet_in_file(Path(path), rank, size, seconds or _DEFAULT_SECONDS)
    handle = _join(nccl, rank, size, address, port, seconds)
    if rank == 0:  # all have read it by now
        Path(path).write_bytes(b"")
    return handle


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
    if isinstance(store, FileStore):
        init_method = f"file://{store.path}"
    elif store is not None:
        raise NotImplementedError("init_process_group: the only store is FileStore")
    backend = _checked_backend(backend or ("nccl" if novatorch.cuda.is_available() else "gloo"))
    job = _means_nccl(backend), *_place(rank, world_size)
    seconds = timeout.total_seconds() if timeout else 0
    if str(init_method).startswith("file://"):
        handle = _join_by_file(*job, str(init_method).removeprefix("file://"), seconds)
    else:
        handle = _join(*job, *_meeting_point(init_method), seconds)
    _default.WORLD = ProcessGroup(handle, backend, range(_C._group_place(handle)[1]))
    if device_id is not None:  # the first collective binds the group to its GPU
        _C._transfer_wait(_C._all_reduce(handle, novatorch.zeros(1, device=device_id), "SUM"))


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave a group. After leaving the default one, `init_process_group` can be called again."""
    leaving = chosen(group)
    if leaving is _default.WORLD:
        _default.WORLD = None
        _C._group_leave(leaving)
        _subgroups.clear()
    elif leaving in _subgroups:
        _subgroups.remove(leaving)
        _C._group_leave(leaving)


@atexit.register
def _leave_at_exit() -> None:
    if is_initialized():
        destroy_process_group()


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    *,
    group_desc: str | None = None,
) -> ProcessGroup:
    """A group of these ranks, or of all. Every rank of the job must call it, in the same order.

    Those that are left out get `GroupMember.NON_GROUP_MEMBER`. In a job on NCCL every group is on
    NCCL, which takes host tensors through a copy.
    """
    world = chosen(None)
    members = list(world.members) if ranks is None else sorted(ranks)
    backend = _checked_backend(backend or world.backend)
    nccl = _means_nccl(backend) or _means_nccl(world.backend)
    if members == list(world.members) and not timeout and nccl == _means_nccl(world.backend):
        return ProcessGroup(world._handle, backend, members)
    handle = _C._subgroup_new(world, members, nccl, timeout.total_seconds() if timeout else 0)
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    _subgroups.append(ProcessGroup(handle, backend, members))
    return _subgroups[-1]


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
) -> tuple[ProcessGroup | None, list[ProcessGroup]]:
    """This rank's group, if it is in one, and a group for each list of ranks."""
    ranks = [rank for members in ranks_per_subgroup_list for rank in members]
    if len(set(ranks)) != len(ranks):
        raise ValueError(f"got the subgroups {ranks_per_subgroup_list}; a rank can be in only one")
    groups = [new_group(members, timeout, backend) for members in ranks_per_subgroup_list]
    return next((each for each in groups if each.rank() >= 0), None), groups


def new_subgroups(
    group_size: int | None = None,
    group: ProcessGroup | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
) -> tuple[ProcessGroup | None, list[ProcessGroup]]:
    """The same for runs of `group_size` ranks, by default as many as a machine has GPUs."""
    members, size = chosen(group).members, group_size or novatorch.cuda.device_count()
    if size <= 0 or len(members) % size:
        raise ValueError(f"new_subgroups: pass a group_size that divides the {len(members)} ranks")
    runs = [members[start : start + size] for start in range(0, len(members), size)]
    return new_subgroups_by_enumeration(runs, timeout, backend)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This rank's number among those on its machine, as the launcher gave it."""
    if "LOCAL_RANK" not in os.environ and fallback_rank is None:
        raise RuntimeError("LOCAL_RANK is not set; use a launcher, or pass fallback_rank")
    return int(os.environ.get("LOCAL_RANK", fallback_rank or 0))


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The numbers that its ranks have in the whole job."""
    return list(chosen(group).members)


def get_group_rank(group: ProcessGroup | None, global_rank: int) -> int:
    """The number in the group of a rank of the job."""
    members = chosen(group).members
    if global_rank not in members:
        raise ValueError(f"there is no rank {global_rank} in the group, which has {members}")
    return members.index(global_rank)


def get_global_rank(group: ProcessGroup | None, group_rank: int) -> int:
    """The number in the job of a rank of the group."""
    members = chosen(group).members
    if not 0 <= group_rank < len(members):
        raise ValueError(f"there is no rank {group_rank} in a group of {len(members)}")
    return members[group_rank]


def get_rank(group: ProcessGroup | None = None) -> int:
    return chosen(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return chosen(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    return chosen(group).backend
