"""Muon, an optimizer for the matrices of hidden layers."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim.optimizer import Group, ParamsT


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Newton-Schulz steps in bfloat16, which bring every singular value near to 1."""
    linear, cubic, quintic = group["ns_coefficients"]
    is_tall = matrix.size(0) > matrix.size(1)
    x = (matrix.T if is_tall else matrix).bfloat16()
    x = x / x.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.T if is_tall else x


class Muon(EachParameterOptimizer):
    """SGD with momentum whose step is made orthogonal. Give other parameters to AdamW."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"Muon: got adjust_lr_fn={adjust_lr_fn!r}; pass 'original' or 'match_rms_adamw'"
            )
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        for parameter in self._all_parameters():
            if parameter.ndim != 2:
                raise ValueError(
                    f"Muon: got a parameter {list(parameter.shape)}; pass only matrices"
                )

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state, (rows, columns), rate = self.state[parameter], parameter.shape, float(group["lr"])
        if not state:
            state["momentum_buffer"] = novatorch.zeros_like(parameter)
        direction = state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
        if group["nesterov"]:
            direction = gradient.lerp(direction, group["momentum"])
        if group["adjust_lr_fn"] == "match_rms_adamw":
            gain = 0.2 * math.sqrt(max(rows, columns))
        else:
            gain = math.sqrt(max(1, rows / columns))
        parameter.mul_(1 - rate * group["weight_decay"])
        parameter.sub_(_orthogonalized(direction, group), alpha=rate * gain)
