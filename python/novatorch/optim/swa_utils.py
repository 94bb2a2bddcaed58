"""Averages of a model's weights over training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.optim.lr_scheduler._base import LRScheduler
from novatorch.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]  # the average so far, the new value, their count
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]  # the same for lists, in place


def get_swa_avg_fn() -> Average:
    """The plain mean."""
    return lambda average, value, count: average + (value - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """The exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"got decay={decay}; pass a number from 0 to 1")
    return lambda average, value, count: decay * average + (1 - decay) * value


def _for_lists(avg_fn: Average) -> MultiAverage:
    def update(averages: list[Tensor], values: list[Tensor], count: Any) -> None:
        for average, value in zip(averages, values, strict=True):
            average.copy_(avg_fn(average, value, count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """get_swa_avg_fn, for `multi_avg_fn`."""
    return _for_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """get_ema_avg_fn, for `multi_avg_fn`."""
    return _for_lists(get_ema_avg_fn(decay))


class AveragedModel(nn.Module):
    """A copy of `model` whose weights are an average. Buffers are copied, unless `use_buffers`."""

    def __init__(
        self,
        model: nn.Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: pass avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", novatorch.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @novatorch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        """Take the model's present weights into the average."""
        ours, theirs = ([*m.parameters(), *m.buffers()] for m in (self.module, model))
        theirs = [value.to(own.device) for own, value in zip(ours, theirs, strict=True)]
        averaged = len(ours) if self.use_buffers else len(list(model.parameters()))
        if self.n_averaged == 0:
            averaged = 0
        elif averaged:
            update = self.multi_avg_fn or _for_lists(self.avg_fn or get_swa_avg_fn())
            update(ours[:averaged], theirs[:averaged], self.n_averaged.to(ours[0].device))
        for own, value in zip(ours[averaged:], theirs[averaged:], strict=True):
            own.copy_(value)
        self.n_averaged.add_(1)


@novatorch.no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: Any = None) -> None:
    """Measure the statistics of the model's batch norms afresh, over one pass of the loader."""
    norms = (m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    momenta, was_training = {norm: norm.momentum for norm in norms}, model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    model.train()
    try:
        for batch in loader if momenta else ():
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Goes from the present rate to `swa_lr` in `anneal_epochs`, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear") or anneal_epochs < 0:
            raise ValueError(
                f"SWALR: got anneal_strategy={anneal_strategy!r}, anneal_epochs={anneal_epochs}; "
                "pass 'cos' or 'linear', and 0 or more"
            )
        self._keep_in_groups(optimizer, swa_lr=swa_lr)
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _share_left(self, step: int) -> float:
        done = max(0, min(1, step / self.anneal_epochs)) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        before, now = (self._share_left(self._step_count - back) for back in (2, 1))
        kept = now / before if before else 0
        return [
            g["swa_lr"] + (float(g["lr"]) - g["swa_lr"]) * kept for g in self.optimizer.param_groups
        ]
