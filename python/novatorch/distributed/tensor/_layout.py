"""Where a DTensor's values lie, and moving plain local tensors from one layout to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.autograd import Function
from novatorch.distributed import _collectives
from novatorch.distributed._collectives import ReduceOp
from novatorch.distributed.device_mesh import DeviceMesh
from novatorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard


@dataclass(frozen=True)
class Layout:
    """The shape of the whole tensor, and a placement for each dimension of the mesh."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    shape: tuple[int, ...]

    @staticmethod
    def checked(
        mesh: DeviceMesh, placements: Sequence[Placement] | None, shape: Sequence[int]
    ) -> Layout:
        """Without placements, it is replicated."""
        given: list[Placement] = (
            [Replicate()] * mesh.ndim if placements is None else list(placements)
        )
        if len(given) != mesh.ndim or not all(isinstance(each, Placement) for each in given):
            raise ValueError(f"got {placements}; pass a placement for each dimension of {mesh}")
        for at, each in enumerate(given):
            if isinstance(each, Shard):
                if not -len(shape) <= each.dim < len(shape):
                    raise ValueError(f"a tensor {list(shape)} has no dimension for {each}")
                given[at] = Shard(each.dim % len(shape))
        return Layout(mesh, tuple(given), tuple(shape))

    def placed(self, placements: Sequence[Placement] | None) -> Layout:
        return Layout.checked(self.mesh, placements, self.shape)

    def reduced(self) -> Layout:
        """The same with no partial values, which is also how a gradient lies."""
        if not any(each.is_partial() for each in self.placements):
            return self
        return self.placed([Replicate() if each.is_partial() else each for each in self.placements])

    def is_replicated(self) -> bool:
        return all(each.is_replicate() for each in self.placements)

    def region(self, mesh_dims: int | None = None) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the offsets of this rank's part, after that many of the placements."""
        sizes, offsets = list(self.shape), [0] * len(self.shape)
        coordinate = self.mesh.get_coordinate()
        if coordinate is None:
            raise RuntimeError(f"rank {self.mesh.get_rank()} is not in {self.mesh}")
        for at, each in enumerate(self.placements[:mesh_dims]):
            if isinstance(each, Shard):
                sizes[each.dim], start = each.local_shard_size_and_offset(
                    sizes[each.dim], self.mesh.size(at), coordinate[at]
                )
                offsets[each.dim] += start
        return tuple(sizes), tuple(offsets)

    def part_of(self, whole: Tensor) -> Tensor:
        """This rank's part, as a view."""
        sizes, offsets = self.region()
        return whole[tuple(slice(at, at + size) for size, at in zip(sizes, offsets, strict=True))]

    def combine_(self, local: Tensor, op: ReduceOp) -> Tensor:
        """Combines a value that each shard has made of its own elements."""
        for at, each in enumerate(self.placements):
            if each.is_shard() and not local.is_meta:
                _collectives.all_reduce(local, op, self.mesh.get_group(at))
        return local


def _replicate_along(local: Tensor, layout: Layout, at: int) -> Tensor:
    placement, group = layout.placements[at], layout.mesh.get_group(at)
    if isinstance(placement, Partial):
        local = local.clone()
        _collectives.all_reduce(local, ReduceOp[placement.reduce_op.upper()], group)
    if not isinstance(placement, Shard):
        return local
    length, rows = layout.region(at)[0][placement.dim], local.movedim(placement.dim, 0)
    padded = rows.new_empty((-(-length // group.size()), *rows.shape[1:]))
    padded[: len(rows)] = rows
    gathered = rows.new_empty((group.size() * len(padded), *rows.shape[1:]))
    _collectives.all_gather_into_tensor(gathered, padded, group)
    return gathered[:length].movedim(0, placement.dim).contiguous()


def _divide_along(local: Tensor, layout: Layout, at: int) -> Tensor:
    placement, rank = layout.placements[at], layout.mesh.get_local_rank(at)
    if isinstance(placement, Shard):
        length, start = placement.local_shard_size_and_offset(
            local.shape[placement.dim], layout.mesh.size(at), rank
        )
        return local.narrow(placement.dim, start, length)
    if isinstance(placement, Partial) and rank > 0 and placement.reduce_op in ("sum", "product"):
        return novatorch.full_like(local, placement.reduce_op == "product")
    return local


def _move(local: Tensor, source: Layout, target: Layout) -> Tensor:
    """A later placement divides what the earlier ones leave, so those are undone first."""
    if local.is_meta:
        return local.new_empty(target.region()[0])
    pairs = enumerate(zip(source.placements, target.placements, strict=True))
    changing = range(
        next((at for at, (a, b) in pairs if a != b), len(source.placements)), source.mesh.ndim
    )
    for at in reversed(changing):
        local = _replicate_along(local, source, at)
    whole = local
    for at in changing:
        local = _divide_along(local, target, at)
    is_part = local is not whole  # which must not keep the whole alive
    return local.clone(memory_format=novatorch.contiguous_format) if is_part else local


class _Move(Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, source: Layout, target: Layout, back: Any) -> Tensor:
        ctx.back = back
        return _move(local, source, target)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return moved(gradient, *ctx.back), None, None, None


def moved(
    local: Tensor,
    source: Layout,
    target: Layout,
    arriving: Layout | None = None,
    leaving: Layout | None = None,
) -> Tensor:
    """The local tensor of the layout `target`. Its gradient arrives and leaves as the values lie,
    unless those layouts say otherwise."""
    if source == target and arriving is None and leaving is None:
        return local
    back = arriving or target.reduced(), leaving or source.reduced()
    result: Tensor = _Move.apply(local, source, target, back)
    return result
