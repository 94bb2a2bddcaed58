"""Stochastic gradient descent."""

from __future__ import annotations

from typing import ClassVar

from novatorch import Tensor
from novatorch.optim._fused import FusedOptimizer
from novatorch.optim._stateless import as_function
from novatorch.optim.optimizer import ParamsT


class SGD(FusedOptimizer):
    """Steps against the gradient, or against a momentum that starts as the first gradient."""

    _rule = "sgd"
    _fields: ClassVar = {name: name for name in ("momentum", "dampening", "nesterov")}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )

    def _by_step(self, parameters: list[Tensor], slots: list[str]) -> dict[int, list[Tensor]]:
        """SGD keeps no count. Only its first step, before there is a momentum, is special."""
        by_step: dict[int, list[Tensor]] = {}
        for parameter in parameters:
            is_first = slots and self.state[parameter].get(slots[0]) is None
            by_step.setdefault(1 if is_first else 2, []).append(parameter)
        return by_step


sgd = as_function(SGD, momentum_buffer_list="momentum_buffer")
