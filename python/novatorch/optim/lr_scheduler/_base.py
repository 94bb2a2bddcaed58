"""The base class of schedulers, and those that combine others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from novatorch import Tensor
from novatorch.optim.optimizer import Group, Optimizer


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """A setting that is given once, or for each group, as a list."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"expected {count} values for {name}, got {len(values)}")
    return values


def set_lr(group: Group, lr: float) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(lr)
    else:
        group["lr"] = lr


class LRScheduler:
    """Subclasses define `get_lr`, from `last_epoch` and `base_lrs`."""

    _is_initial = _get_lr_called_within_step = False  # programs' subclasses read these

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    "'initial_lr' is missing from a group; "
                    "load the optimizer's state before resuming with last_epoch"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _claim_groups(self) -> None:
        """Puts back the settings that it keeps in the groups, where others keep theirs too."""
        for name, values in getattr(self, "_group_settings", {}).items():
            for group, value in zip(self.optimizer.param_groups, values, strict=False):
                group[name] = value

    def _keep_in_groups(self, optimizer: Optimizer, **settings: Any) -> None:
        self.optimizer = optimizer
        self._group_settings = {
            name: per_group(optimizer, name, value) for name, value in settings.items()
        }
        self._claim_groups()

    def _begin(self) -> None:
        """Goes to epoch 0 as if it were made now, and so from the present rates."""
        self._claim_groups()
        self.last_epoch = -1
        self._initial_step()

    def _begin_alone(self) -> None:
        """The same, as if no other scheduler had changed the rates."""
        for group, lr in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            set_lr(group, lr)
        self._begin()

    def _take_over(self) -> None:
        """Goes to epoch 0 after another schedule has ended."""
        self._claim_groups()
        self._update_lr(0)

    def get_lr(self) -> Sequence[float]:
        """The rate of each group for `last_epoch`. Only `step` should call it."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def _get_closed_form_lr(self) -> Sequence[float]:
        """The same from `base_lrs`, whatever the rates are now."""
        return self.get_lr()

    def _current_lrs(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def step(self, epoch: Any = None) -> None:
        """Go on to the next epoch, or jump to `epoch`."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        self._get_lr_called_within_step = False
        # A group that was added after the scheduler was made may have no rate here.
        for group, lr in zip(self.optimizer.param_groups, rates, strict=False):
            set_lr(group, lr)
        self._last_lr = self._current_lrs()

    def get_last_lr(self) -> list[float]:
        """The rate that each group got at the last step."""
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer, whose own state has the present rates."""
        return {name: value for name, value in self.__dict__.items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""
        self.__dict__.update(state_dict)


_LRScheduler = LRScheduler


class _Combined(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError(f"the schedulers of a {name} must share its optimizer")
        if not all(hasattr(scheduler, "base_lrs") for scheduler in schedulers):
            raise ValueError(f"a {name} has no metric for ReduceLROnPlateau; step that by itself")
        self.optimizer, self._schedulers = optimizer, list(schedulers)
        self.base_lrs, self.last_epoch = schedulers[0].base_lrs, 0
        self._last_lr = self._current_lrs()

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "_schedulers": [inner.state_dict() for inner in self._schedulers],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for inner, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            inner.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps several schedulers at once, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def _begin(self) -> None:
        self.last_epoch = 0
        for scheduler in self._schedulers:
            scheduler._begin()
        self._last_lr = self._current_lrs()

    def _take_over(self) -> None:
        self._begin_alone()

    def step(self, epoch: Any = None) -> None:
        epoch = self.last_epoch + 1 if epoch is None else epoch
        if epoch < self.last_epoch:  # a product of schedules has no closed form to jump with
            self._begin_alone()
        while self.last_epoch + 1 <= epoch:
            self.last_epoch += 1
            for scheduler in self._schedulers:
                scheduler.step()
        self._last_lr = self._current_lrs()


class SequentialLR(_Combined):
    """Runs schedulers one after the other. At each milestone the next starts from its beginning."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, not "
                f"{len(milestones)}"
            )
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        self._begin()
        if last_epoch >= 0:
            self.step(last_epoch + 1)

    def _place(self) -> tuple[LRScheduler, Any]:
        """The scheduler whose turn it is, and its own epoch."""
        index = bisect_right(self._milestones, self.last_epoch)
        start = self._milestones[index - 1] if index else 0
        return self._schedulers[index], self.last_epoch - start

    def _begin(self) -> None:
        self.last_epoch = 0
        self._place()[0]._begin_alone()
        self._last_lr = self._current_lrs()

    def _take_over(self) -> None:
        self.step(0)

    def step(self, epoch: Any = None) -> None:
        before, _ = self._place()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        scheduler, own_epoch = self._place()
        if own_epoch == 0 or scheduler is not before:
            scheduler._take_over()
        if own_epoch > 0 and scheduler.last_epoch == own_epoch - 1:
            scheduler.step()
        elif own_epoch > 0:
            scheduler.step(own_epoch)
        self._last_lr = self._current_lrs()
