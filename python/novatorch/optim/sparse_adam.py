"""Adam for embeddings."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim.optimizer import Group, ParamsT


class SparseAdam(EachParameterOptimizer):
    """Adam that leaves a row, and its moments, alone unless its sparse gradient lists it."""

    _takes_sparse = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def _state_dtype(self, parameter: Tensor) -> Any:
        return _C.update_state_dtype(parameter.dtype, rule="adam", lr=0, weight_decay=0)

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state, (beta1, beta2) = self.state[parameter], group["betas"]
        if not state:
            zeros = novatorch.zeros_like(parameter, dtype=self._state_dtype(parameter))
            state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["step"] += 1
        if gradient.layout is novatorch.strided:
            gradient = gradient.to_sparse(min(gradient.ndim, 1))
        gradient = gradient.coalesce()
        rows = tuple(gradient.indices()) or (None,)
        direction = gradient.values().to(state["exp_avg"].dtype) * (-1 if group["maximize"] else 1)
        if not len(direction):
            return
        mean = state["exp_avg"][rows] = state["exp_avg"][rows].lerp(direction, 1 - beta1)
        square = state["exp_avg_sq"][rows].lerp(direction.square(), 1 - beta2)
        state["exp_avg_sq"][rows] = square
        rate = float(group["lr"]) * math.sqrt(1 - beta2 ** state["step"])
        rate /= 1 - beta1 ** state["step"]
        parameter[rows] -= rate * mean / (square.sqrt() + group["eps"])
