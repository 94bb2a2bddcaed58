"""Every rank's loss depends on what these give, so their gradients are sums over the ranks."""

from __future__ import annotations

from typing import Any

from novatorch import Tensor
from novatorch.autograd import Function
from novatorch.distributed import _collectives
from novatorch.distributed._collectives import Group, ReduceOp
from novatorch.distributed._group import get_world_size


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
        ctx.op, ctx.group = op, group
        combined = tensor.clone()
        _collectives.all_reduce(combined, op, group)
        return combined

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(
                f"all_reduce: {ctx.op.name} has no gradient; detach the input"
            )
        return all_reduce(gradient, ctx.op, ctx.group), None, None


class _AllGather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        whole = tensor.new_empty((get_world_size(group), *tensor.shape))
        _collectives.all_gather_into_tensor(whole, tensor, group)
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ReduceScatter.apply(gradient, ctx.group), None


class _ReduceScatter(Function):
    @staticmethod
    def forward(ctx: Any, whole: Tensor, group: Group) -> Tensor:
        ctx.group = group
        part = whole.new_empty(whole.shape[1:])
        _collectives.reduce_scatter_tensor(part, whole, group=group)
        return part

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _AllGather.apply(gradient, ctx.group), None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The ranks' values combined, in a new tensor."""
    combined: Tensor = _AllReduce.apply(tensor, op, group)
    return combined


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Each rank's tensor. All are of one size."""
    return tuple(part.squeeze(0) for part in _AllGather.apply(tensor, group).unsafe_split(1))
