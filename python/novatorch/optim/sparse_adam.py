"""Adam for embeddings."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim.optimizer import Group, ParamsT


class SparseAdam(EachParameterOptimizer):
    """Adam that leaves a row, and its moments, alone while its gradient is all zeros."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state, (beta1, beta2) = self.state[parameter], group["betas"]
        if not state:
            zeros = novatorch.zeros_like(parameter)
            state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["step"] += 1
        used = gradient != 0
        if used.ndim > 1:
            used = used.any(list(range(1, used.ndim)), keepdim=True)
        share = used.to(parameter.dtype)
        mean = state["exp_avg"].lerp_(
            -gradient if group["maximize"] else gradient, share * (1 - beta1)
        )
        square = state["exp_avg_sq"].lerp_(gradient.square(), share * (1 - beta2))
        rate = (
            float(group["lr"])
            * math.sqrt(1 - beta2 ** state["step"])
            / (1 - beta1 ** state["step"])
        )
        parameter.sub_((mean / (square.sqrt() + group["eps"])).where(used, 0.0), alpha=rate)
