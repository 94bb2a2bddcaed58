"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

import novatorch
from novatorch import Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim._fused import counter
from novatorch.optim.optimizer import Group, ParamsT


class ASGD(EachParameterOptimizer):
    """SGD at a falling rate. The state "ax" is the mean of the parameter since step `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state, first_rate = self.state[parameter], float(group["lr"])
        if not state:
            state |= {"step": counter(), "eta": counter(first_rate), "mu": counter(1)}
            state["ax"] = novatorch.zeros_like(parameter)
        step, rate, share = state["step"].add_(1).item(), state["eta"].item(), state["mu"].item()
        parameter.mul_(1 - rate * (group["lambd"] + group["weight_decay"]))
        parameter.add_(gradient, alpha=rate if group["maximize"] else -rate)
        state["ax"].mul_(1 - share).add_(parameter, alpha=share)
        state["eta"] = counter(
            first_rate / (1 + group["lambd"] * first_rate * step) ** group["alpha"]
        )
        state["mu"] = counter(1 / max(step - group["t0"], 1))
