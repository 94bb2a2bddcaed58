"""Optimizers that divide the gradient by the root of its past squares."""

from __future__ import annotations

from typing import ClassVar

from novatorch import Tensor
from novatorch.optim._fused import FusedOptimizer
from novatorch.optim._stateless import as_function
from novatorch.optim.optimizer import Group, ParamsT


class RMSprop(FusedOptimizer):
    """Divides by the root of a running mean of squares, or if `centered`, of the variance."""

    _rule = "rmsprop"
    _fields: ClassVar = {
        "beta2": "alpha",
        "eps": "eps",
        "momentum": "momentum",
        "centered": "centered",
    }

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )


class Adadelta(FusedOptimizer):
    """Like RMSprop, with the size of recent updates as the step's length."""

    _rule = "adadelta"
    _fields: ClassVar = {"beta2": "rho", "eps": "eps"}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )


class Adagrad(FusedOptimizer):
    """Divides by the root of the sum of all past squares."""

    _rule = "adagrad"
    _fields: ClassVar = {"lr_decay": "lr_decay", "eps": "eps"}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )

    def _first_state(self, parameter: Tensor, group: Group) -> Tensor:
        start = group["initial_accumulator_value"]
        state = super()._first_state(parameter, group)
        return state.fill_(complex(start, start) if state.is_complex() else start)


adadelta = as_function(
    Adadelta, square_avgs="square_avg", acc_deltas="acc_delta", state_steps="step"
)
adagrad = as_function(Adagrad, state_sums="sum", state_steps="step")
rmsprop = as_function(
    RMSprop,
    square_avgs="square_avg",
    grad_avgs="grad_avg",
    momentum_buffer_list="momentum_buffer",
    state_steps="step",
)
