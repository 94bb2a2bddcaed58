"""Adafactor (Shazeer and Stern, 2018), in PyTorch's variant and with its state."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim._fused import check_settings
from novatorch.optim.optimizer import Group, Optimizer, ParamsT


def _rms(x: Tensor) -> Tensor:
    return x.norm() / math.sqrt(max(x.numel(), 1))


class Adafactor(EachParameterOptimizer):
    """Keeps a matrix's squared gradients as one row and one column. Steps scale with weights."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if beta2_decay > 0 or d < 1 or min(eps[0] or 0, eps[1]) < 0:
            raise ValueError(
                f"Adafactor: got beta2_decay={beta2_decay}, d={d} and eps={eps}; pass a "
                "beta2_decay of at most 0, a d of at least 1 and no negative eps"
            )
        settings: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay}
        check_settings(settings)  # it knows `eps` only as one number
        settings.update(beta2_decay=beta2_decay, eps=eps, d=d, foreach=foreach, maximize=maximize)
        Optimizer.__init__(self, params, settings)

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state, rate, squares = self.state[parameter], float(group["lr"]), gradient.square()
        if gradient.ndim > 1:
            means = {"row_var": squares.mean(-1, True), "col_var": squares.mean(-2, True)}
        else:
            means = {"variance": squares}
        if not state:
            state["step"] = novatorch.zeros((), dtype=novatorch.float32, device="cpu")
            state |= {name: novatorch.zeros_like(mean) for name, mean in means.items()}
        step = state["step"].add_(1).item()
        for name, mean in means.items():
            state[name].lerp_(mean, step ** group["beta2_decay"])
        floor, least_scale = group["eps"]
        floor = novatorch.finfo(parameter.dtype).eps if floor is None else floor
        if gradient.ndim > 1:
            rows = state["row_var"]
            variance = rows * state["col_var"] / rows.mean(-2, True).clamp(min=floor)
        else:
            variance = state["variance"]
        update = gradient * variance.clamp(min=floor * floor).rsqrt()
        length = _rms(parameter).clamp(min=least_scale) * min(rate, step**-0.5)
        update *= length / (_rms(update) / group["d"]).clamp(min=1)
        parameter.mul_(1 - rate * group["weight_decay"])
        parameter.add_(update, alpha=1 if group["maximize"] else -1)
