"""The parameters of one call of `fully_shard`, which are gathered and reduced together."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._overrides import DisableTorchFunctionSubclass as as_local
from novatorch.distributed._group import ProcessGroup
from novatorch.distributed.device_mesh import DeviceMesh
from novatorch.distributed.fsdp._parameter import ShardedParameter
from novatorch.distributed.fsdp._policies import MixedPrecisionPolicy


class Bucket:
    """Parameters that travel in one collective, with the offset of each in a rank's row."""

    def __init__(self, dtype: novatorch.dtype, parameters: list[ShardedParameter]) -> None:
        *offsets, self.length = itertools.accumulate((p.room for p in parameters), initial=0)
        self.dtype, self.slots = dtype, list(zip(parameters, offsets, strict=True))


def _buckets(
    parameters: Iterable[ShardedParameter], dtype_of: Callable[[ShardedParameter], novatorch.dtype]
) -> list[Bucket]:
    by_dtype: dict[novatorch.dtype, list[ShardedParameter]] = {}
    for parameter in parameters:
        by_dtype.setdefault(dtype_of(parameter), []).append(parameter)
    return [Bucket(*item) for item in by_dtype.items()]


class Unit:
    """Its modules hold the shards, or after `unshard` the whole parameters."""

    def __init__(
        self,
        modules: list[nn.Module],
        parameters: list[ShardedParameter],
        mesh: DeviceMesh,
        precision: MixedPrecisionPolicy,
        on_gradient: Callable[[Unit], object],
    ) -> None:
        self.modules, self.parameters, self.precision = modules, parameters, precision
        self.mesh, self.device = mesh, mesh._device
        self.group = mesh.get_group(mesh.ndim - 1)
        self.replicas = mesh.get_group(0) if mesh.ndim == 2 else None
        self.is_unsharded = False
        own = weakref.ref(
            self
        )  # a parameter's hooks are hidden from the collector while it is in use
        self._on_gradient = lambda _: (unit := own()) and on_gradient(unit)

        # The settings of FSDPModule.
        self.reshard_after_forward: bool | ProcessGroup | None = None
        self.reshard_after_backward = self.reduces = self.reduces_over_replicas = True
        self.divide_factor: float | None = None
        self.forward_prefetch: list[Unit] | None = None
        self.backward_prefetch: list[Unit] | None = None

        self.follower: Unit | None = None  # the unit that began after it in the last forward pass
        self.backward_calls = 0  # that the backward pass is inside
        self._gathering: list[tuple[Bucket, Tensor, Any]] | None = None
        self._nearby: list[tuple[Bucket, Tensor]] = []  # a share of the rows, for a smaller group
        self._versions: list[int] = []  # of the shards, when they were gathered
        self._unreplicated: dict[novatorch.dtype, Tensor] = {}

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """If a graph is being recorded, all this joins it. Otherwise each layer's parameters would
        be gathered now, and stay until the graph runs."""
        joins = _C.compile_resume()
        try:
            with novatorch.no_grad(), as_local():
                yield
        finally:
            if joins:
                _C.compile_end()

    def _compute_dtype(self, parameter: ShardedParameter) -> novatorch.dtype:
        own = parameter.sharded.dtype
        return (self.precision.param_dtype or own) if own.is_floating_point else own

    def _reduce_dtype(self, parameter: ShardedParameter) -> novatorch.dtype:
        return self.precision.reduce_dtype or self._compute_dtype(parameter)

    # ---- Parameters ----

    def _shard_versions(self) -> list[int]:
        with as_local():
            return [parameter.sharded._version for parameter in self.parameters]

    def drop_if_outdated(self) -> None:
        """Parameters that were left gathered must not outlast a step of the optimizer."""
        is_gathered = self.is_unsharded or self._gathering or self._nearby
        if is_gathered and self._versions != self._shard_versions():
            self.reshard()

    def prefetch(self) -> None:
        """Begins the gather, unless it has begun."""
        if self.is_unsharded or self._gathering is not None:
            return
        with self._working():
            group: Any = self.reshard_after_forward if self._nearby else self.group
            sent, self._nearby = self._nearby or self._packed_shards(), []
            gathering = []
            for bucket, own in sent:
                rows = own.new_empty((self.group.size(), bucket.length))
                gathering.append((bucket, rows, _C._all_gather(group, rows, own)))
            self._gathering = gathering

    def _packed_shards(self) -> list[tuple[Bucket, Tensor]]:
        for parameter in self.parameters:
            parameter.adopt()
        self._versions = self._shard_versions()
        if any(parameter.sharded.device != self.device for parameter in self.parameters):
            _C._synchronize(
                "cpu"
            )  # copies from the host are not recorded, so the graph must keep up
        packed = []
        for bucket in _buckets(self.parameters, self._compute_dtype):
            own = novatorch.empty(bucket.length, dtype=bucket.dtype, device=self.device)
            for parameter, offset in bucket.slots:
                parameter.own_part_in(own, offset).copy_(parameter.sharded, non_blocking=True)
            packed.append((bucket, own))
        return packed

    def unshard(self, keeps_share: bool = False) -> None:
        """With `keeps_share`, a smaller group can gather the parameters next time."""
        if self.is_unsharded:
            return
        self.prefetch()
        gathering, self._gathering = self._gathering or [], None
        nearby = self.reshard_after_forward if keeps_share else None
        with self._working():
            for bucket, rows, transfer in gathering:
                _C._transfer_join(transfer)
                for parameter, offset in bucket.slots:
                    parameter.fill(rows, offset, self._on_gradient)
                if isinstance(nearby, ProcessGroup):
                    self._nearby.append((bucket, rows.chunk(nearby.size())[nearby.rank()].clone()))
        self.is_unsharded = True

    def drop_prefetch(self) -> None:
        gathering, self._gathering = self._gathering or [], None
        for _, _, transfer in gathering:
            _C._transfer_join(transfer)

    def reshard(self, keeps_share: bool = False) -> None:
        self.drop_prefetch()
        if not keeps_share:
            self._nearby = []
        for parameter in self.parameters if self.is_unsharded else ():
            parameter.free()
        self.is_unsharded = False

    # ---- Gradients ----

    def has_fresh_gradients(self) -> bool:
        return any(p.whole is not None and p.whole.grad is not None for p in self.parameters)

    def forget_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.take_gradient(self._reduce_dtype(parameter))

    def reductions(self) -> list[Iterator[None]]:
        """Takes the gradients. Each result moves some towards the shards, one stage at a time."""
        with self._working():
            trained = [p for p in self.parameters if p.sharded.requires_grad]
            if self.reduces:
                return [self._reduction(bucket) for bucket in _buckets(trained, self._reduce_dtype)]
            for parameter in trained:
                dtype = self._reduce_dtype(parameter)
                gradient = parameter.take_gradient(dtype)
                parameter.held_gradient = None if gradient is None else gradient.to(dtype)
        return []

    def _packed_gradients(self, bucket: Bucket) -> tuple[Tensor, list[bool]]:
        """Each row ends with a value for each parameter, which tells whether any rank used it."""
        flags = -(-len(bucket.slots) // 16) * 16
        shape = self.group.size(), bucket.length + flags
        rows = novatorch.empty(shape, dtype=bucket.dtype, device=self.device)
        rows[:, bucket.length :] = 1
        used = []
        for at, (parameter, offset) in enumerate(bucket.slots):
            gradient = parameter.take_gradient(bucket.dtype)
            used.append(gradient is not None)
            if gradient is None:
                parameter.slot_in(rows, offset).zero_()
                rows[:, bucket.length + at] = 0
                continue
            for source, target in parameter.pieces(gradient, rows, offset):
                target.copy_(source)
        return rows, used

    def _reduction(self, bucket: Bucket) -> Iterator[None]:
        op = "AVG" if self.divide_factor is None else "SUM"
        with self._working():
            rows, used = self._packed_gradients(bucket)
            own = rows.new_empty(rows.shape[1])
            transfer = _C._reduce_scatter(self.group, own, rows, op)
            del rows
        yield
        with self._working():
            _C._transfer_join(transfer)
            if bucket.dtype in self._unreplicated:
                own += self._unreplicated.pop(bucket.dtype)
            if self.replicas and not self.reduces_over_replicas:
                self._unreplicated[bucket.dtype] = own
                return
            transfer = _C._all_reduce(self.replicas, own, op) if self.replicas else None
        if transfer:
            yield
            _C._transfer_join(transfer)
        with self._working():
            if self.divide_factor is not None:
                own /= self.divide_factor
            is_offloaded = own.device != bucket.slots[0][0].sharded.device
        if is_offloaded:
            host = novatorch.empty_like(own, device="cpu", pin_memory=bucket.slots[0][0].pinned)
            own, copied = host.copy_(own, non_blocking=True), novatorch.cuda.Event()
            copied.record()
            yield
            copied.synchronize()
        # Only a rank that lacks a gradient reads the flags, and so waits for the device.
        flags = used if all(used) else own[bucket.length :].tolist()
        for (parameter, offset), is_used in zip(bucket.slots, flags, strict=False):
            if is_used:
                parameter.add_gradient(parameter.own_part_in(own, offset))
