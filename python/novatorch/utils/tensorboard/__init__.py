"""Logs for TensorBoard, written by tensorboardX."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import tensorboardX

from novatorch import Tensor
from novatorch._core._nested import map_tensors

__all__ = ["SummaryWriter"]


def _as_array(x: Tensor) -> Any:
    """tensorboardX takes NumPy's arrays with no help from PyTorch."""
    host = x.detach().cpu()
    return (host.float() if host.is_floating_point() and host.itemsize < 4 else host).numpy()


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_tensors(_as_array, (args, kwargs))
        return method(*args, **kwargs)

    return call


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes scalars, histograms, images and text into `log_dir`, by default under runs/."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        super().__init__(
            log_dir and str(log_dir), comment, purge_step, max_queue, flush_secs, filename_suffix
        )
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        return str(self.log_dir)

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        """Not supported: it needs TorchScript. The training that is being logged goes on."""
        warnings.warn("add_graph needs TorchScript, so the graph is not logged", stacklevel=2)


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
