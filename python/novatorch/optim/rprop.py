"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

import novatorch
from novatorch import Tensor
from novatorch.optim._each import EachParameterOptimizer
from novatorch.optim._fused import counter
from novatorch.optim.optimizer import Group, ParamsT


def _real(x: Tensor) -> Tensor:
    return novatorch.view_as_real(x) if x.is_complex() else x


class Rprop(EachParameterOptimizer):
    """Each value has a step of its own, which grows while its gradient keeps its sign.

    When the sign turns, the step shrinks and the value rests once. `etas` are the two factors.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: got etas={etas}; pass one between 0 and 1, and one above 1")
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = counter()
            state["prev"], state["step_size"] = (novatorch.zeros_like(parameter) for _ in range(2))
            _real(state["step_size"]).fill_(float(group["lr"]))
        state["step"].add_(1)
        earlier, sizes = _real(state["prev"]), _real(state["step_size"])
        slope = _real(-gradient if group["maximize"] else gradient)
        trend, (shrinking, growing) = slope.sign() * earlier.sign(), group["etas"]
        sizes.copy_((sizes * growing).where(trend > 0, (sizes * shrinking).where(trend < 0, sizes)))
        earlier.copy_(slope.masked_fill(trend < 0, 0))
        _real(parameter).sub_(earlier.sign() * sizes.clamp_(*group["step_sizes"]))
