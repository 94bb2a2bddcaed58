"""The base of optimizers whose step is more than a pointwise expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.optim._fused import check_settings, loss_of, now_or_at_each_replay
from novatorch.optim.optimizer import Group, Optimizer, ParamsT


class EachParameterOptimizer(Optimizer):
    """Subclasses define `_update`, for one parameter."""

    _takes_sparse = False

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_settings(defaults)
        super().__init__(params, defaults)

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns the result of `closure`, if given."""
        loss = loss_of(closure)
        now_or_at_each_replay(self, self._step_groups)
        return loss

    def _step_groups(self) -> None:
        with novatorch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (gradient := parameter.grad) is not None:
                        gradient = gradient if self._takes_sparse else gradient.to_dense()
                        self._update(parameter, gradient, group)
