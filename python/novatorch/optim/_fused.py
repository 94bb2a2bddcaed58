"""What the built-in optimizers share: they keep state, and C takes the step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import novatorch
from novatorch import _C, Tensor
from novatorch.optim.optimizer import Group, Optimizer, ParamsT

_NOT_NEGATIVE = [
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "alpha",
    "rho",
    "lr_decay",
    "momentum_decay",
    "initial_accumulator_value",
]


def check_settings(settings: dict[str, Any]) -> None:
    """Refuse those that make no sense for any optimizer."""
    for name in _NOT_NEGATIVE:
        if not settings.get(name, 0) >= 0:
            raise ValueError(f"Invalid {name}: {settings[name]}; it cannot be negative")
    if not all(0 <= beta < 1 for beta in settings.get("betas", ())):
        raise ValueError(f"Invalid betas: {settings['betas']}; each must be in [0, 1)")
    if settings.get("differentiable"):
        raise NotImplementedError("steps record no gradients; leave out differentiable=True")


def loss_of(closure: Callable[[], Any] | None) -> Any:
    """Run a step's closure, if it has one."""
    if closure is None:
        return None
    with novatorch.enable_grad():
        return closure()


def now_or_at_each_replay(optimizer: Optimizer, step: Callable[[], None]) -> None:
    """Takes the step, unless a CUDA graph is being captured."""
    if _C._is_capturing():
        from novatorch.cuda.graphs import step_at_each_replay

        step_at_each_replay(optimizer, step)
    else:
        step()


def counter(steps: Any = 0) -> Tensor:
    return novatorch.tensor(float(steps), dtype=novatorch.float32, device="cpu")


class FusedOptimizer(Optimizer):
    """Updates a whole group in one pass. `foreach`, `fused` and `capturable` change nothing."""

    _rule: ClassVar[str]
    # The rule's own settings: their names in C's nt_update, and in a group.
    _fields: ClassVar[dict[str, str]]

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_settings(defaults)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for kept in self.state.values():
            for key in kept.keys() & {"step", "mu_product"}:  # files may have numbers, or a GPU's
                kept[key] = counter(kept[key])

    def _settings(self, group: Group) -> dict[str, Any]:
        settings = {field: group[key] for field, key in self._fields.items()}
        if "betas" in self.defaults:
            settings["beta1"], settings["beta2"] = group["betas"]
        common = {
            "lr": group["lr"],
            "weight_decay": group["weight_decay"],
            "maximize": group["maximize"],
        }
        return {"rule": self._rule, **common, **settings}

    def _first_state(self, parameter: Tensor, group: Group) -> Tensor:
        return novatorch.zeros_like(parameter, dtype=self._state_dtype(parameter))

    def _state_dtype(self, parameter: Tensor) -> Any:
        return _C.update_state_dtype(parameter.dtype, rule=self._rule, lr=0, weight_decay=0)

    def _apply(
        self, step: int, parameters: list[Tensor], slots: list[str], group: Group, **settings: Any
    ) -> None:
        state = self._state_slots(parameters, slots, group)
        _C.update_apply(step, parameters, _C.grads_of(parameters), state, **settings)

    def _by_step(self, parameters: list[Tensor], slots: list[str]) -> dict[int, list[Tensor]]:
        """Count a step for each parameter, and sort them by which step that is for them."""
        states = [self.state[parameter] for parameter in parameters]
        for state in states:
            if "step" not in state:
                state["step"] = counter()
        if step := _C.count_step([state["step"] for state in states]):
            return {step: parameters}
        by_step = defaultdict(list)
        for parameter, state in zip(parameters, states, strict=True):
            by_step[int(state["step"])].append(parameter)
        return by_step

    def _state_slots(
        self, parameters: list[Tensor], slots: list[str], group: Group
    ) -> list[Tensor]:
        tensors = []
        for slot in slots:
            for parameter in parameters:
                state = self.state[parameter]
                if state.get(slot) is None:
                    state[slot] = self._first_state(parameter, group)
                tensors.append(state[slot])
        return tensors

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns the result of `closure`, if given."""
        loss = loss_of(closure)
        now_or_at_each_replay(self, self._step_groups)
        return loss

    def _step_groups(self) -> None:
        for group in self.param_groups:
            settings = self._settings(group)
            slots = _C.update_slots(**settings)
            active = [p for p in dict.fromkeys(group["params"]) if p.grad is not None]
            for step, parameters in self._by_step(active, slots).items():
                self._apply(step, parameters, slots, group, **settings)
