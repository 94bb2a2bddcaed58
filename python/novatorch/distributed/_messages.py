"""Messages between two ranks. `src` and `dst` count in the whole job, and `group_src` and
`group_dst` in the group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.distributed._collectives import Group, Work, flattened, for_members, hand_out
from novatorch.distributed._group import chosen, get_global_rank, get_group_rank


def _peer(group: Group, in_job: int | None, in_group: int | None) -> int:
    if in_job is not None and in_group is not None:
        raise ValueError("pass the peer's rank in the job or its rank in the group, not both")
    if in_job is not None:
        return get_group_rank(group, in_job)
    if in_group is None and chosen(group).size() != 2:
        raise NotImplementedError("a message needs its peer; pass src or dst")
    return 1 - chosen(group).rank() if in_group is None else in_group


@for_members
def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work:
    """Begin to send a tensor. On NCCL, two ranks that send to each other at the same time need
    `batch_isend_irecv`."""
    return Work(_C._send(chosen(group), tensor, _peer(group, dst, group_dst), tag))


@for_members
def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work:
    """Begin to fill a tensor with what another rank sends."""
    return Work(_C._receive(chosen(group), tensor, _peer(group, src, group_src), tag))


@for_members
def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Send a tensor. It may wait until the peer receives it."""
    isend(tensor, dst, group, tag, group_dst).wait()


@for_members
def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Fill a tensor with what another rank sends. Returns that rank."""
    irecv(tensor, src, group, tag, group_src).wait()
    return get_global_rank(group, _peer(group, src, group_src))


class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    def __init__(
        self,
        op: Callable[..., Any],
        tensor: Tensor,
        peer: int | None = None,
        group: Group = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError("P2POp: op must be distributed.isend or distributed.irecv")
        self.op, self.tensor, self.group, self.tag = op, tensor, chosen(group), tag
        self.group_peer = _peer(group, peer, group_peer)
        self.peer = get_global_rank(group, self.group_peer)


def _bytes_of(x: Tensor) -> Tensor:
    return x.detach().contiguous().view(-1).view(novatorch.uint8)


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Begin messages of which none waits for another. One Work stands for them all."""
    if len({op.group for op in p2p_op_list}) != 1:
        raise ValueError("batch_isend_irecv: pass at least one P2POp, and all for one group")
    like = p2p_op_list[0].tensor.new_empty(0, dtype=novatorch.uint8)
    sent = flattened([like, *(_bytes_of(op.tensor) for op in p2p_op_list if op.op is isend)])
    targets = [op.tensor for op in p2p_op_list if op.op is irecv]
    received = like.new_empty(sum(x.nbytes for x in targets))
    messages = [
        field
        for op in p2p_op_list
        for field in (op.group_peer, op.tag, int(op.op is isend), op.tensor.nbytes)
    ]

    def unpack() -> None:
        runs = received.split([x.nbytes for x in targets]) if targets else ()
        # A copy is aligned for any dtype.
        hand_out(targets, [run.clone().view(x.dtype) for run, x in zip(runs, targets, strict=True)])

    work = Work(_C._exchange(p2p_op_list[0].group, received, sent, messages), unpack)
    return [work] * len(p2p_op_list)


@for_members
def send_object_list(
    object_list: Sequence[Any],
    dst: int | None = None,
    group: Group = None,
    device: Any = None,
    group_dst: int | None = None,
) -> None:
    """Send objects. They travel as pickles, so trust every rank."""
    import pickle  # kept out of `import novatorch`

    pickled = bytearray(pickle.dumps(list(object_list)))
    length = novatorch.tensor([len(pickled)], device="cpu")
    for part in length, novatorch.frombuffer(pickled, dtype=novatorch.uint8):
        send(part, dst, group, group_dst=group_dst)


@for_members
def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> int:
    """Fill the list with what `send_object_list` sends. Returns the sender's rank."""
    import pickle

    length = novatorch.empty(1, dtype=novatorch.int64, device="cpu")
    recv(length, src, group, group_src=group_src)
    pickled = length.new_empty(int(length), dtype=novatorch.uint8)
    sender = recv(pickled, src, group, group_src=group_src)
    object_list[:] = pickle.loads(_C._to_bytes(pickled))
    return sender
