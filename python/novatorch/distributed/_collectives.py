"""The calls that every rank of a group makes together. `src` and `dst` count in the whole job."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, TypeVar, cast

import novatorch
from novatorch import _C, Tensor
from novatorch.distributed._group import GroupMember, ProcessGroup, chosen, get_group_rank

Group = ProcessGroup | None
Collective = TypeVar("Collective", bound=Callable[..., Any])


class ReduceOp(Enum):
    """How a collective combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX = range(5)
    BAND, BOR, BXOR = range(5, 8)  # as with NCCL, a collective refuses these


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # in PyTorch, the members' own type


class Work:
    """A collective begun with `async_op=True`. Leave its tensors alone until `wait`."""

    def __init__(self, handle: object, then: Callable[[], object] | None = None) -> None:
        self._handle = handle
        self._then = then

    def wait(self, timeout: Any = None) -> bool:
        """Make the result usable. With NCCL the current stream waits, and not the host."""
        if timeout:
            raise NotImplementedError("wait: a job has one timeout; pass it to init_process_group")
        _C._transfer_wait(self)
        then, self._then = self._then, None
        if then:
            then()
        return True

    def is_completed(self) -> bool:
        return _C._transfer_done(self) and self.wait()


def _begun(handle: object, async_op: bool, then: Callable[[], object] | None = None) -> Work | None:
    work = Work(handle, then)
    if async_op:
        return work
    work.wait()
    return None


def for_members(collective: Collective) -> Collective:
    """A rank that is not in the group does nothing, and gets a warning."""
    position = collective.__code__.co_varnames.index("group")

    @functools.wraps(collective)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        group = arguments[position] if position < len(arguments) else keywords.get("group")
        if group is not GroupMember.NON_GROUP_MEMBER:
            return collective(*arguments, **keywords)
        warnings.warn(f"{collective.__name__}: this rank is not in the group", stacklevel=2)
        return None

    return cast(Collective, guarded)


@for_members
def barrier(group: Group = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait for every rank. `device_ids` tells NCCL which GPU is this rank's."""
    on_gpu = device_ids and novatorch.cuda.is_available()
    token = novatorch.zeros(1, device=f"cuda:{device_ids[0]}" if on_gpu else "cpu")
    return _begun(_C._all_reduce(chosen(group), token, "MAX"), async_op, token.item)


@for_members
def broadcast(
    tensor: Tensor,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Give every rank the values of the rank `src`, or of the group's rank `group_src`."""
    root = get_group_rank(group, src) if group_src is None else group_src
    return _begun(_C._broadcast(chosen(group), tensor, root), async_op)


@for_members
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' values, in place, on every rank."""
    return _begun(_C._all_reduce(chosen(group), tensor, op.name), async_op)


@for_members
def reduce(
    tensor: Tensor,
    dst: int = 0,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' values, in place, on the rank `dst`."""
    root = get_group_rank(group, dst)
    return _begun(_C._reduce(chosen(group), tensor, root, op.name), async_op)


@for_members
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the output with each rank's tensor, one after the other."""
    return _begun(_C._all_gather(chosen(group), output_tensor, input_tensor), async_op)


@for_members
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' values, and give each rank its part."""
    return _begun(_C._reduce_scatter(chosen(group), output, input, op.name), async_op)


def _one_for_each_rank(
    items: Sequence[Any] | None, group: Group, like: Tensor | None = None
) -> Sequence[Any]:
    size = chosen(group).size()
    if items is None or len(items) != size:
        raise ValueError(f"a collective needs a list with one item for each of the {size} ranks")
    if like is not None and any(item.numel() != like.numel() for item in items):
        raise ValueError(
            f"a collective got a list of shapes {[list(item.shape) for item in items]} "
            f"for a tensor {list(like.shape)}; they must match"
        )
    return items


def _is_root(root: int, group: Group) -> bool:
    return chosen(group).rank() == get_group_rank(group, root)


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    return novatorch.cat([x.detach().flatten() for x in tensors])


def hand_out(targets: Sequence[Tensor], parts: Iterable[Tensor]) -> None:
    for target, part in zip(targets, parts, strict=False):
        target.detach().copy_(part.view(target.shape))


def _gather(targets: Sequence[Tensor], tensor: Tensor, group: Group, async_op: bool) -> Work | None:
    parts = tensor.new_empty((chosen(group).size(), *tensor.shape))
    handle = _C._all_gather(chosen(group), parts, tensor)
    return _begun(handle, async_op, lambda: hand_out(targets, parts))


@for_members
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the list with each rank's tensor."""
    if len({x.numel() for x in tensor_list}) > 1:
        return all_to_all(tensor_list, [tensor] * len(tensor_list), group, async_op)
    return _gather(_one_for_each_rank(tensor_list, group, tensor), tensor, group, async_op)


@for_members
def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Fill the list of the rank `dst` with each rank's tensor. It costs what `all_gather` does."""
    targets = _one_for_each_rank(gather_list, group, tensor) if _is_root(dst, group) else []
    return _gather(targets, tensor, group, async_op)


@for_members
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give each rank its item of the list of the rank `src`. The whole list is broadcast."""
    ranks = chosen(group)
    parts = tensor.new_empty((ranks.size(), *tensor.shape))
    if _is_root(src, group):
        for part, item in zip(parts, _one_for_each_rank(scatter_list, group, tensor), strict=True):
            part.copy_(item.detach().reshape(part.shape))
    handle = _C._broadcast(ranks, parts, get_group_rank(group, src))
    return _begun(handle, async_op, lambda: tensor.detach().copy_(parts[ranks.rank()]))


@for_members
def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give each rank the combination of the items at its place in the ranks' lists."""
    parts = flattened(_one_for_each_rank(input_list, group, output))
    return reduce_scatter_tensor(output, parts, op, group, async_op)


def _counts(x: Tensor, split_sizes: Sequence[int] | None, group: Group) -> list[int]:
    size = chosen(group).size()
    rows = list(split_sizes or [len(x) // size] * size)
    if sum(rows) != len(x):
        raise RuntimeError(
            f"all_to_all_single: cannot split a tensor {list(x.shape)} "
            + (f"into the sizes {rows}" if split_sizes else f"evenly among {size} ranks")
        )
    return [count * x.shape[1:].numel() for count in rows]


@for_members
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Send each rank its rows of the input, and fill the output with those that the ranks send."""
    counts = _counts(output, output_split_sizes, group), _counts(input, input_split_sizes, group)
    return _begun(_C._all_to_all(chosen(group), output, input, *counts), async_op)


@for_members
def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Send each rank its item of the input list, and fill the output list with what they send."""
    counts, sent_counts = (
        [x.numel() for x in _one_for_each_rank(items, group)]
        for items in (output_tensor_list, input_tensor_list)
    )
    received = output_tensor_list[0].new_empty(sum(counts))
    handle = _C._all_to_all(
        chosen(group), received, flattened(input_tensor_list), counts, sent_counts
    )
    return _begun(handle, async_op, lambda: hand_out(output_tensor_list, received.split(counts)))


all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def monitored_barrier(
    group: Group = None, timeout: Any = None, wait_all_ranks: bool = False
) -> None:
    """A barrier. Every collective names the rank that keeps it waiting for the group's timeout."""
    work = barrier(group, async_op=True)
    if work:
        work.wait(timeout)


def _exchange_objects(value: Any, group: Group) -> list[Any]:
    import pickle  # kept out of `import novatorch`

    own, size = bytearray(pickle.dumps(value)), chosen(group).size()
    lengths = novatorch.empty(size, dtype=novatorch.int64, device="cpu")
    all_gather_into_tensor(lengths, novatorch.tensor([len(own)], device="cpu"), group)
    padded = novatorch.frombuffer(own.ljust(int(lengths.max())), dtype=novatorch.uint8)
    pickles = padded.new_empty((size, len(padded)))
    all_gather_into_tensor(pickles, padded, group)
    return [pickle.loads(row.numpy()) for row in pickles]


@for_members
def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill the list with each rank's object. They travel as pickles, so trust every rank."""
    _one_for_each_rank(object_list, group)
    object_list[:] = _exchange_objects(obj, group)


@for_members
def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: Group = None
) -> None:
    """Fill the list of the rank `dst` with each rank's object. They travel as pickles."""
    objects = _exchange_objects(obj, group)
    if _is_root(dst, group):
        _one_for_each_rank(object_gather_list, group)
        cast(list[Any], object_gather_list)[:] = objects


@for_members
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int = 0,
    group: Group = None,
) -> None:
    """Put each rank's item of the list of the rank `src` first in its output list."""
    sends = _is_root(src, group)
    objects = list(_one_for_each_rank(scatter_object_input_list, group)) if sends else []
    broadcast_object_list(objects, src, group)
    scatter_object_output_list[0] = objects[chosen(group).rank()]


@for_members
def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Group = None, device: Any = None
) -> None:
    """Give every rank the objects of the rank `src`. They travel as pickles."""
    sends = _is_root(src, group)
    received = _exchange_objects(object_list if sends else None, group)[get_group_rank(group, src)]
    if not sends:
        object_list[:] = received
