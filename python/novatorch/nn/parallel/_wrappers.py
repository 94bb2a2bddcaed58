"""A module run on one device, with its inputs moved there."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import novatorch
from novatorch import Tensor, distributed
from novatorch.nn.modules.module import Module
from novatorch.utils._pytree import tree_map_only


def _moved(value: Any, device: int | None) -> Any:
    """The tensors in any nesting of tuples, lists and dicts, on that GPU."""
    return value if device is None else tree_map_only(Tensor, lambda x: x.cuda(device), value)


def _index(device: Any) -> int:
    index = novatorch.device(device).index
    return novatorch.cuda.current_device() if index is None else index


class _OneDevice(Module):
    def __init__(
        self, module: Module, device_ids: Sequence[Any], output_device: Any, dim: int
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids = [_index(device) for device in device_ids]
        self._device = self.device_ids[0] if self.device_ids else None
        self.output_device = (
            self._device if output_device is None or not device_ids else _index(output_device)
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        result = self.module(*_moved(inputs, self._device), **_moved(kwargs, self._device))
        return result if self.output_device == self._device else _moved(result, self.output_device)


class DataParallel(_OneDevice):
    """Runs the whole batch on the first of `device_ids`, or as it is where there is no GPU."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        present = range(novatorch.cuda.device_count())
        super().__init__(module, (device_ids or present) if present else (), output_device, dim)
        if len(self.device_ids) > 1:
            warnings.warn(
                f"DataParallel uses only cuda:{self._device} of its {len(self.device_ids)} GPUs",
                stacklevel=2,
            )
        if self.device_ids:
            module.cuda(self._device)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """One call of the module through DataParallel."""
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*arguments, **module_kwargs or {})


class DistributedDataParallel(_OneDevice):
    """Averages gradients over the ranks. With one rank they are the average already.

    The arguments after `dim` say how ranks exchange values, and so change nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: distributed.ProcessGroup | None = None,
        bucket_cap_mb: int | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        if device_ids and len(device_ids) > 1:
            raise ValueError("device_ids can only be None or contain a single element.")
        super().__init__(module, device_ids or (), output_device, dim)
        self.process_group = distributed._chosen(process_group)
        self.require_backward_grad_sync = True

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within the block, gradients add up on this rank alone."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before
