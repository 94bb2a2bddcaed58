"""Adam and its relatives."""

from __future__ import annotations

from typing import Any, ClassVar

from novatorch import _C, Tensor
from novatorch.optim import _lean
from novatorch.optim._fused import FusedOptimizer, counter
from novatorch.optim._stateless import as_function
from novatorch.optim.optimizer import Group, ParamsT

Betas = tuple[float, float]


class Adam(FusedOptimizer):
    """Steps by the running mean of the gradient, over the root of that of its square."""

    _rule = "adam"
    _fields: ClassVar = {name: name for name in ("eps", "amsgrad", "decoupled_weight_decay")}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters, and stays out of the gradient.

    With `state_bits=8`, the two moments take two bytes for each value. With `stochastic_rounding`,
    updates that are too small for a bfloat16 parameter still count on average.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        state_bits: int | None = None,
        stochastic_rounding: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )
        # Unless they are used, the groups have only PyTorch's settings.
        if state_bits is not None or stochastic_rounding:
            self.defaults |= {"state_bits": state_bits, "stochastic_rounding": stochastic_rounding}
        for group in self.param_groups:
            group |= self.defaults | group
            _lean.check_settings(group)

    def _apply(
        self, step: int, parameters: list[Tensor], slots: list[str], group: Group, **settings: Any
    ) -> None:
        if group.get("state_bits") or group.get("stochastic_rounding"):
            parameters = _lean.update(step, parameters, self.state, group, settings)
        if parameters:
            super()._apply(step, parameters, slots, group, **settings)

    def _settings(self, group: Group) -> dict[str, Any]:
        return {**super()._settings(group), "decoupled_weight_decay": True}  # whatever was loaded


class Adamax(FusedOptimizer):
    """Adam with a fading maximum of the gradient's size in place of its mean square."""

    _rule = "adamax"
    _fields: ClassVar = {"eps": "eps"}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )


class NAdam(FusedOptimizer):
    """Adam with Nesterov's momentum."""

    _rule = "nadam"
    _fields: ClassVar = {name: name for name in ("eps", "momentum_decay", "decoupled_weight_decay")}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _apply(
        self, step: int, parameters: list[Tensor], slots: list[str], group: Group, **settings: Any
    ) -> None:
        """A schedule may change beta1, so the product of the momenta so far is state."""
        by_product: dict[float, list[Tensor]] = {}
        for parameter in parameters:
            product = float(self.state[parameter].get("mu_product", 0))
            by_product.setdefault(product, []).append(parameter)
        for product, alike in by_product.items():
            super()._apply(step, alike, slots, group, **settings, mu_product=product)
            for parameter in alike:
                self.state[parameter]["mu_product"] = counter(
                    _C.momentum_product(step, **settings, mu_product=product)
                )


class RAdam(FusedOptimizer):
    """Adam that holds back its adaptive rate while that is still uncertain."""

    _rule = "radam"
    _fields: ClassVar = {name: name for name in ("eps", "decoupled_weight_decay")}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )


_MOMENTS = {"exp_avgs": "exp_avg", "exp_avg_sqs": "exp_avg_sq"}
adam = as_function(Adam, **_MOMENTS, max_exp_avg_sqs="max_exp_avg_sq", state_steps="step")
adamw = as_function(AdamW, **_MOMENTS, max_exp_avg_sqs="max_exp_avg_sq", state_steps="step")
adamax = as_function(Adamax, exp_avgs="exp_avg", exp_infs="exp_inf", state_steps="step")
radam = as_function(RAdam, **_MOMENTS, state_steps="step")
