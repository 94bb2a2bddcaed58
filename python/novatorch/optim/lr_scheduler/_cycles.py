"""Schedules that rise and fall."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C
from novatorch.optim.lr_scheduler._base import LRScheduler, per_group, set_lr
from novatorch.optim.optimizer import Group, Optimizer

PerGroup = float | Sequence[float]


class _Rate(float):
    """A float that can also be indexed by group, as the list of PyTorch's schedulers is."""

    rates: list[float]

    def __getitem__(self, group: int) -> float:
        return self.rates[group]


class LinearWarmupCosineDecay(LRScheduler):
    """Rises from 0 to the optimizer's rate at `warmup_steps`, then falls along half a cosine.

    It reaches `min_lr` at `total_steps`, and stays there.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_steps: int,
        total_steps: int,
        min_lr: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not 0 <= warmup_steps <= total_steps:
            raise ValueError(
                f"warmup_steps is {warmup_steps}; it must be from 0 to total_steps, {total_steps}"
            )
        self.warmup_steps, self.total_steps, self.min_lr = warmup_steps, total_steps, min_lr
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[float]:
        steps = self.last_epoch, self.warmup_steps, self.total_steps
        return [_C.warmup_cosine(*steps, peak, self.min_lr) for peak in self.base_lrs]

    def get_last_lr(self) -> _Rate:  # type: ignore[override]
        """The first group's rate, as a float."""
        rate = _Rate(self._last_lr[0])
        rate.rates = self._last_lr
        return rate


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min`, again and again, each `T_mult` times as long as the last.

    `step` also takes an epoch with a fraction.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"T_0 and T_mult must be positive integers, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[float]:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return [_C.anneal(lr, self.eta_min, self.T_cur / self.T_i, True) for lr in self.base_lrs]


def _check_has_momentum(optimizer: Optimizer) -> None:
    if "momentum" not in optimizer.defaults and "betas" not in optimizer.defaults:
        raise ValueError("the optimizer has no momentum or betas; pass cycle_momentum=False")


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below the start, while the momentum does the opposite.

    Step it after every batch. Give `total_steps`, or `epochs` and `steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if self.total_steps < 1:
            raise ValueError("give a positive total_steps, or positive epochs and steps_per_epoch")
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "pct_start must be between 0 and 1, and anneal_strategy 'cos' or 'linear'"
            )
        self._shape = pct_start, anneal_strategy == "cos", three_phase
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            _check_has_momentum(optimizer)
        if last_epoch == -1:
            starts = [peak / div_factor for peak in per_group(optimizer, "max_lr", max_lr)]
            ends = [start / final_div_factor for start in starts]
            settings = {"initial_lr": starts, "max_lr": max_lr, "min_lr": ends}
            if cycle_momentum:
                settings |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
            self._keep_in_groups(optimizer, **settings)
        super().__init__(optimizer, last_epoch)

    def _cycle(self, group: Group, start: str, peak: str, end: str) -> float:
        return _C.one_cycle(
            self.last_epoch, group[start], group[peak], group[end], self.total_steps, *self._shape
        )

    def get_lr(self) -> Sequence[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"Tried to step {self.last_epoch} times. The specified number of total steps is "
                f"{self.total_steps}"
            )
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            _set_momentum(
                group, self._cycle(group, "max_momentum", "base_momentum", "max_momentum")
            )
        return [self._cycle(group, "initial_lr", "max_lr", "min_lr") for group in groups]


class CyclicLR(LRScheduler):
    """Triangles between `base_lr` and `max_lr`, while the momentum does the opposite.

    Their height stays ("triangular"), halves each cycle ("triangular2"), or shrinks by `gamma`
    each step ("exp_range"), unless `scale_fn` gives it from the cycle or the step.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"mode is {mode!r}; choose 'triangular', 'triangular2' or 'exp_range'")
        self.mode, self.gamma, self.scale_mode, self._scale_fn = mode, gamma, scale_mode, scale_fn
        self._up = step_size_up
        self._down = step_size_up if step_size_down is None else step_size_down
        self.max_lrs = per_group(optimizer, "max_lr", max_lr)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            _check_has_momentum(optimizer)
            self._keep_in_groups(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        base_lrs = per_group(optimizer, "base_lr", base_lr)
        if last_epoch == -1:
            for group, lr in zip(optimizer.param_groups, base_lrs, strict=True):
                set_lr(group, lr)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs  # `initial_lr` may be that of an earlier scheduler
        self._update_lr(self.last_epoch)

    def _height(self) -> float:
        cycle, place = divmod(self.last_epoch, self._up + self._down)
        height = place / self._up if place <= self._up else 1 - (place - self._up) / self._down
        if self._scale_fn:
            return height * self._scale_fn(
                cycle + 1 if self.scale_mode == "cycle" else self.last_epoch
            )
        shrunk = self.gamma**self.last_epoch
        return height * {"triangular": 1, "triangular2": 0.5**cycle, "exp_range": shrunk}[self.mode]

    def get_lr(self) -> Sequence[float]:
        height = self._height()
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(
                group, _C.anneal(group["max_momentum"], group["base_momentum"], height, False)
            )
        return [
            _C.anneal(low, high, height, False)
            for low, high in zip(self.base_lrs, self.max_lrs, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "_scale_fn"}
