"""Batch norm whose statistics are those of all the ranks' batches together."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor, distributed
from novatorch.autograd import Function


class _SumOverRanks(Function):
    """Each rank's loss depends on the total, so the gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone()
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None


def normalise(
    input: Tensor, layer: Any, mean: Tensor | None, var: Tensor | None, momentum: float
) -> Tensor:
    """The layer's output in training. It updates the running `mean` and `var`, if there are any."""
    x = input if input.dtype == novatorch.float64 else input.float()
    dims, by_channel = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    own_count = x.new_full((1,), x.numel() // x.shape[1])
    totals = _SumOverRanks.apply(novatorch.cat([x.sum(dims), own_count]), layer.process_group)
    count = totals[-1].detach()
    batch_mean = totals[:-1] / count
    centred = x - batch_mean.view(by_channel)
    squares = _SumOverRanks.apply(centred.square().sum(dims), layer.process_group)
    if mean is not None and var is not None:
        with novatorch.no_grad():
            mean.lerp_(batch_mean.to(mean.dtype), momentum)
            var.lerp_((squares / (count - 1)).to(var.dtype), momentum)
    scale = (squares / count + layer.eps).rsqrt()
    y = centred * (scale if layer.weight is None else scale * layer.weight).view(by_channel)
    result: Tensor = y if layer.bias is None else y + layer.bias.view(by_channel)
    return result.to(input.dtype)
