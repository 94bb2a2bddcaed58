"""Process groups of one rank, so that a program written for many also runs alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from enum import Enum
from typing import Any

from novatorch import Tensor

_BACKENDS = "nccl", "gloo", "mpi"


class ReduceOp(Enum):
    """How a collective combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


class ProcessGroup:
    """The ranks that take part in a collective."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def rank(self) -> int:
        return 0

    def size(self) -> int:
        return 1


class Work:
    """What a collective returns with `async_op=True`. With one rank it is done at once."""

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class group:
    """`group.WORLD` is the default group, or None before `init_process_group`."""

    WORLD: ProcessGroup | None = None


_default = group  # functions have a parameter of that name


def _chosen(group: ProcessGroup | None) -> ProcessGroup:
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


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the default group. Size and rank come from WORLD_SIZE and RANK unless given.

    There is nobody to meet, so no address is opened.
    """
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice!")
    backend = (backend or "gloo").lower()
    if any(part.rpartition(":")[2] not in _BACKENDS for part in backend.split(",")):
        raise ValueError(f"backend is {backend!r}; choose from {', '.join(_BACKENDS)}")
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if world_size == -1 else world_size
    rank = int(os.environ.get("RANK", 0)) if rank == -1 else rank
    if (world_size, rank) != (1, 0):
        raise NotImplementedError(
            f"got rank {rank} of {world_size}, but novatorch runs one rank only; start one process"
        )
    _default.WORLD = ProcessGroup(backend)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave a group. After leaving the default one, `init_process_group` can be called again."""
    if _chosen(group) is _default.WORLD:
        _default.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None, timeout: Any = None, backend: str | None = None
) -> ProcessGroup:
    """A group of some of the ranks."""
    _check_ranks(*ranks or ())
    return ProcessGroup(backend or get_backend())


def get_rank(group: ProcessGroup | None = None) -> int:
    return _chosen(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return _chosen(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    return _chosen(group).backend


def _check_ranks(*ranks: int | None) -> None:
    if any(ranks):
        raise ValueError(f"there is no rank {max(rank or 0 for rank in ranks)}; the only one is 0")


def _finish(group: ProcessGroup | None, async_op: bool, root: int | None = None) -> Work | None:
    _chosen(group)
    _check_ranks(root)
    return Work() if async_op else None


def _only(items: Sequence[Any] | None) -> Any:
    if items is None or len(items) != 1:
        raise ValueError("a collective needs a list with one item for each rank, and there is one")
    return items[0]


def _transfer(
    output: Tensor,
    input: Tensor,
    group: ProcessGroup | None,
    async_op: bool,
    root: int | None = None,
) -> Work | None:
    work = _finish(group, async_op, root)
    if output.numel() != input.numel() or output.dtype != input.dtype:
        raise ValueError(
            f"a collective got {input.dtype} {list(input.shape)} for the output {output.dtype} "
            f"{list(output.shape)}; with one rank they must match"
        )
    output.detach().copy_(input.detach().reshape(output.shape))
    return work


Group = ProcessGroup | None


def barrier(group: Group = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait for every rank."""
    return _finish(group, async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False
) -> Work | None:
    """Give every rank the values of the rank `src`."""
    return _finish(group, async_op, src)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' values, in place, on every rank."""
    return _finish(group, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' values, in place, on the rank `dst`."""
    return _finish(group, async_op, dst)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the list with each rank's tensor."""
    return _transfer(_only(tensor_list), tensor, group, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the output with each rank's tensor, one after the other."""
    return _transfer(output_tensor, input_tensor, group, async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Fill the list of the rank `dst` with each rank's tensor."""
    return _transfer(_only(gather_list), tensor, group, async_op, dst)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give each rank its item of the list of the rank `src`."""
    return _transfer(tensor, _only(scatter_list), group, async_op, src)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' values, and give each rank its part."""
    return _transfer(output, input, group, async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill the list with each rank's object."""
    _finish(group, False)
    _only(object_list)
    object_list[0] = obj


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Group = None, device: Any = None
) -> None:
    """Give every rank the objects of the rank `src`."""
    _finish(group, False, src)
