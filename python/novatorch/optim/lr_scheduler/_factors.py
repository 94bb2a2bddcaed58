"""Schedules that multiply the first rate by a function of the epoch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, ClassVar

from novatorch import _C
from novatorch.optim.lr_scheduler._base import LRScheduler, per_group
from novatorch.optim.optimizer import Optimizer


class _FactorLR(LRScheduler):
    """Changes the present rate by the ratio of two factors, so that schedulers can be chained."""

    eta_min = 0.0  # the rate that a factor of 0 stands for
    # As in PyTorch, whether one that is made with `last_epoch` changes the rate at once.
    _steps_on_resuming: ClassVar[bool] = False

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _scaled(self, rates: Sequence[float], factor: float) -> list[float]:
        return [self.eta_min + (lr - self.eta_min) * factor for lr in rates]

    def _get_closed_form_lr(self) -> Sequence[float]:
        if type(self).get_lr is not _FactorLR.get_lr:  # a program's subclass knows better
            return self.get_lr()
        return self._scaled(self.base_lrs, self._factor(self.last_epoch))

    def get_lr(self) -> Sequence[float]:
        if self.last_epoch > 0 and self._step_count == 1 and not self._steps_on_resuming:
            return self._current_lrs()
        now = self._factor(self.last_epoch)
        before = self._factor(self.last_epoch - 1) if self.last_epoch > 0 else 1
        if before == 0:
            return self._scaled(self.base_lrs, now)
        return self._scaled(self._current_lrs(), now / before)


class StepLR(_FactorLR):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    _steps_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_FactorLR):
    """Multiplies the rate by `gamma` at each milestone."""

    _steps_on_resuming = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(times for at, times in self.milestones.items() if at <= epoch)


class ExponentialLR(_FactorLR):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_FactorLR):
    """Holds the rate at `factor` times its value for `total_iters` epochs."""

    _steps_on_resuming = True

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor is {factor}; it must be between 0 and 1")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


def _progress(epoch: int, total: int) -> float:
    return epoch / total if epoch < total else 1


class LinearLR(_FactorLR):
    """Moves the factor in a straight line over `total_iters` epochs: a warm-up, by default."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError("start_factor must be in (0, 1], and end_factor in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _C.anneal(
            self.start_factor, self.end_factor, _progress(epoch, self.total_iters), False
        )


class PolynomialLR(_FactorLR):
    """Takes the rate to 0 over `total_iters` epochs, as a power of the share that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float((1 - _progress(epoch, self.total_iters)) ** self.power)


class CosineAnnealingLR(_FactorLR):
    """Follows a cosine from the first rate down to `eta_min` at epoch `T_max`, and up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _C.anneal(1, 0, epoch / self.T_max if epoch else 0, True)


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`. Pass one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _times_lambdas(self, rates: Sequence[float]) -> list[float]:
        return [
            lr * factor(self.last_epoch) for lr, factor in zip(rates, self.lr_lambdas, strict=False)
        ]

    def get_lr(self) -> Sequence[float]:
        return self._times_lambdas(self.base_lrs)

    def state_dict(self) -> dict[str, Any]:
        """Functions are not saved, but the attributes of callable objects are."""
        saved = [
            None if isinstance(f, FunctionType) else dict(getattr(f, "__dict__", {}))
            for f in self.lr_lambdas
        ]
        return {**super().state_dict(), "lr_lambdas": saved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                function.__dict__.update(attributes)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class MultiplicativeLR(LambdaLR):
    """Multiplies the present rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> Sequence[float]:
        rates = self._current_lrs()
        return rates if self._is_initial else self._times_lambdas(rates)
