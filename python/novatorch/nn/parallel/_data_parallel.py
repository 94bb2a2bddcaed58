"""The wrapper that shares a batch among the GPUs of one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch.nn.modules.module import Module
from novatorch.nn.parallel._spreading import (
    gather,
    gpu_index,
    moved,
    parallel_apply,
    replicate,
    scatter,
)


class DataParallel(Module):
    """Splits the inputs along `dim` over `device_ids`, by default all GPUs, and joins the results.

    The module is moved to the first GPU, and copied to the others in each call. Where there is no
    GPU it is called as it is.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        present = range(novatorch.cuda.device_count())
        self.device_ids = [gpu_index(gpu) for gpu in device_ids or present] if present else []
        if not set(self.device_ids) <= set(present):
            raise ValueError(f"device_ids is {self.device_ids}, but the last GPU is {present[-1]}")
        if self.device_ids:
            first = self.device_ids[0]
            self.output_device = first if output_device is None else gpu_index(output_device)
            module.cuda(first)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        if len(self.device_ids) == 1:
            first = self.device_ids[0]
            result = self.module(*moved(inputs, first), **moved(kwargs, first))
            return result if self.output_device == first else moved(result, self.output_device)
        parts = scatter((inputs, kwargs), self.device_ids, self.dim)
        gpus = self.device_ids[: len(parts)]
        # Every copy is queued before the first GPU, which they come from, begins its own part.
        modules = [self.module, *replicate(self.module, gpus[1:])]
        arguments, keywords = zip(*parts, strict=True)
        results = parallel_apply(modules, arguments, keywords, gpus)
        return gather(results, self.output_device, self.dim)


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
