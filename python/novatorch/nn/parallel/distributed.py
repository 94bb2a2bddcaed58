"""The wrapper that averages gradients over the ranks, each with one device."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import novatorch
from novatorch import _C, distributed
from novatorch.distributed._group import chosen
from novatorch.nn.modules.module import Module
from novatorch.nn.parallel._spreading import gpu_index, moved


def _shared(module: Module, named: Iterable[tuple[str, Any]]) -> list[Any]:
    """Without the tensors that the module says are each rank's own."""
    ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
    return [tensor for name, tensor in named if name not in ignored]


def sync_module_states(
    module: Module,
    process_group: distributed.ProcessGroup,
    broadcast_bucket_size: int = 0,
    src: int = 0,
    params_and_buffers_to_ignore: Container[str] = (),
    broadcast_buffers: bool = True,
) -> None:
    """Gives every rank the parameters and buffers of the group's rank `src`."""
    named = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
    state = _shared(module, (item for item in named if item[0] not in params_and_buffers_to_ignore))
    _C._check_alike(process_group, state)
    _C._broadcast_all(process_group, state, src)


class Reducer:
    """Averages the gradients of a module's parameters, in buckets, during `backward`."""

    def __init__(self, group: distributed.ProcessGroup, module: Module, bucket_bytes: int) -> None:
        parameters = _shared(module, module.named_parameters())
        self._handle = _C._reducer_new(group, parameters, bucket_bytes)

    def prepare_for_backward(self, outputs: object = ()) -> None:
        """Makes one more backward pass average its gradients."""
        _C._reducer_prepare(self, True)

    def _rebuild_buckets(self) -> bool:
        """Whether the buckets changed, which ours never do."""
        return False


class DistributedDataParallel(Module):
    """Starts every rank from the state of rank 0, and averages gradients during `backward`.

    Unused parameters are always allowed, and gradients are always views of their buckets, so the
    last four arguments change nothing.
    """

    reducer: Reducer | None = None

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: distributed.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        if device_ids and len(device_ids) > 1:
            raise ValueError("device_ids can only be None or contain a single element.")
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids = [gpu_index(device) for device in device_ids or ()]
        self._device = self.device_ids[0] if self.device_ids else None
        self.output_device = (
            self._device if output_device is None or not device_ids else gpu_index(output_device)
        )
        if bucket_cap_mb is not None and not bucket_cap_mb > 0:
            raise ValueError(f"bucket_cap_mb is {bucket_cap_mb}; pass a positive size")
        self.process_group = chosen(process_group)
        if self.process_group.rank() < 0:
            raise ValueError("DistributedDataParallel: this rank is not in the process_group")
        self.broadcast_buffers = broadcast_buffers
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.bucket_bytes_cap = max(int((bucket_cap_mb or 25) * 2**20), 1)
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._watch_gradients()
        if init_sync:
            sync_module_states(module, self.process_group, broadcast_buffers=broadcast_buffers)

    def _watch_gradients(self) -> None:
        self.reducer = Reducer(self.process_group, self.module, self.bucket_bytes_cap)
        self._has_buffers = self.process_group.size() > 1 and any(
            True for _ in self.module.buffers()
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy joins the default group when it is first trained."""
        return vars(self) | {"process_group": None, "reducer": None}

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        training = novatorch.is_grad_enabled()
        if training and self.reducer is None:
            self.process_group = chosen(None)
            self._watch_gradients()
        syncs_buffers = self.broadcast_buffers and self.require_forward_param_sync
        if self.reducer is not None and self._has_buffers and syncs_buffers:
            buffers = _shared(self.module, self.module.named_buffers())
            _C._broadcast_all(self.process_group, buffers)
        result = self.module(*moved(inputs, self._device), **moved(kwargs, self._device))
        # Only now, since a module that runs its own backward pass turns the averaging off in there.
        self.require_forward_param_sync = training and self.require_backward_grad_sync
        if self.reducer is not None and training:
            _C._reducer_prepare(self.reducer, self.require_backward_grad_sync)
        return result if self.output_device == self._device else moved(result, self.output_device)

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """What trainers read for their advice. `static_graph` would gain nothing here."""
        return {"world_size": self.process_group.size(), "can_set_static_graph": False}

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within the block, gradients add up on this rank alone."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before
