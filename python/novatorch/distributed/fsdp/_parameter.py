"""One parameter in its two forms: this rank's shard, and the whole that a module computes with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._overrides import DisableTorchFunctionSubclass as as_local
from novatorch.distributed.tensor._dtensor import DTensor, wrap
from novatorch.distributed.tensor._layout import Layout

_WHY_DISCARDED = (
    "fully_shard has freed this parameter. Use it only inside its module's forward, and return "
    "what depends on it from there, in tensors, tuples, lists, dicts or dataclasses"
)
_ALIGNMENT = 16  # elements; kernels are fastest on aligned tensors


def _with_attributes(fresh: Tensor, old: Tensor, requires_grad: bool) -> nn.Parameter:
    """Programs mark parameters, for example as exempt from weight decay."""
    parameter = nn.Parameter(fresh, requires_grad)
    for name, value in vars(old).items():
        if name not in ("_layout", "_origin", "_is_param"):
            vars(parameter).setdefault(name, value)
    return parameter


class ShardedParameter:
    """The whole stays one object over one storage, whose memory comes and goes. So what the forward
    pass saved of it is there again after the gather for the backward pass."""

    def __init__(
        self,
        original: Tensor,
        owners: list[tuple[nn.Module, str]],
        layout: Layout,
        device: novatorch.device,
        pinned: bool,
    ) -> None:
        self.owners, self.layout, self.pinned = owners, layout, pinned
        self.dim: int = layout.placements[-1].dim  # type: ignore[attr-defined]
        self.ranks = layout.mesh.shape[-1]
        self.local_shape = layout.region()[0]
        self._rows = -(-layout.shape[self.dim] // self.ranks)  # of the longest shard
        self._padded_shape = (*layout.shape[: self.dim], self._rows, *layout.shape[self.dim + 1 :])
        self.room = -(-math.prod(self._padded_shape) // _ALIGNMENT) * _ALIGNMENT
        part = layout.part_of(original.detach())
        local = novatorch.empty(
            part.shape, dtype=part.dtype, device=part.device if part.is_meta else device
        )
        self.sharded: Tensor = _with_attributes(
            wrap(local.copy_(part), layout), original, original.requires_grad
        )
        self.whole: Tensor | None = None
        self.held_gradient: Tensor | None = None  # of the whole, from passes that reduced nothing
        self.show(self.sharded)

    def show(self, form: Tensor) -> None:
        for module, name in self.owners:
            module._parameters[name] = form  # type: ignore[assignment]

    def adopt(self) -> None:
        """Takes the shard that the module has now, which loading with `assign` replaces."""
        module, name = self.owners[0]
        current = module._parameters[name]
        if not isinstance(current, DTensor) or current._layout != self.layout:
            raise RuntimeError(
                f"{type(module).__name__}.{name} was replaced after fully_shard; assign a DTensor "
                "that lies as it did, or load it with distributed.checkpoint"
            )
        self.sharded = current
        with as_local():
            if current.is_meta:
                raise RuntimeError(
                    f"{type(module).__name__}.{name} is still on the meta device; call "
                    "to_empty(device=...) on the model, and then initialise or load it"
                )
            if self.pinned and not current.is_pinned() and current.numel():
                current.data = current.detach().cpu().pin_memory()

    def slot_in(self, buffer: Tensor, offset: int) -> Tensor:
        """Its place along the last dimension of a buffer, in the shape of the longest shard."""
        run = buffer.narrow(-1, offset, math.prod(self._padded_shape))
        return run.view(*buffer.shape[:-1], *self._padded_shape)

    def own_part_in(self, buffer: Tensor, offset: int) -> Tensor:
        return self.slot_in(buffer, offset).narrow(self.dim, 0, self.local_shape[self.dim])

    def pieces(self, whole: Tensor, rows: Tensor, offset: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Pairs of views that match the whole with a buffer that has a row for each rank."""
        if not whole.numel():
            return
        slots, dim = self.slot_in(rows, offset), self.dim
        full, rest = divmod(whole.shape[dim], self._rows)
        chunks = whole.narrow(dim, 0, full * self._rows).unflatten(dim, (full, self._rows))
        yield chunks.movedim(dim, 0), slots[:full]
        if rest:
            yield whole.narrow(dim, full * self._rows, rest), slots[full].narrow(dim, 0, rest)

    def fill(self, rows: Tensor, offset: int, on_gradient: Callable[[Tensor], Any]) -> None:
        """Gives the module the whole, from the gathered shards."""
        whole = self.whole
        if whole is None or (whole.dtype, whole.device) != (rows.dtype, rows.device):
            whole = self.whole = _with_attributes(
                rows.new_empty(self.layout.shape), self.sharded, False
            )
        _C.discard(whole, None)
        whole.requires_grad_(self.sharded.requires_grad)
        if whole.requires_grad and not whole._post_accumulate_grad_hooks:
            whole.register_post_accumulate_grad_hook(on_gradient)
        for target, source in self.pieces(whole.data, rows, offset):
            target.copy_(source)
        self.show(whole)

    def free(self) -> None:
        if self.whole is not None:
            _C.discard(self.whole, _WHY_DISCARDED)
        self.show(self.sharded)

    def take_gradient(self, dtype: novatorch.dtype) -> Tensor | None:
        """All that the whole has been given since this was last called."""
        held, fresh = self.held_gradient, None if self.whole is None else self.whole.grad
        self.held_gradient = None
        if self.whole is None or fresh is None:
            return held
        self.whole.grad = None
        return fresh if held is None else held.to(dtype).add_(fresh)

    def add_gradient(self, part: Tensor) -> None:
        with as_local():
            if self.sharded.grad is None:
                self.sharded.grad = wrap(part.to(self.sharded.dtype), self.layout)
            else:
                self.sharded.grad.add_(part)
            hooks = list((self.sharded._post_accumulate_grad_hooks or {}).values())
        for hook in hooks:
            hook(self.sharded)
