"""Batch norm whose statistics are those of all the ranks' batches together."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributed.nn import all_reduce


def normalise(
    input: Tensor, layer: Any, mean: Tensor | None, var: Tensor | None, momentum: float
) -> Tensor:
    """The layer's output in training. It updates the running `mean` and `var`, if there are any."""
    x = input if input.dtype == novatorch.float64 else input.float()
    dims, by_channel = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    own_count = x.new_full((1,), x.numel() // x.shape[1])
    totals = all_reduce(novatorch.cat([x.sum(dims), own_count]), group=layer.process_group)
    count = totals[-1].detach()
    batch_mean = totals[:-1] / count
    centred = x - batch_mean.view(by_channel)
    squares = all_reduce(centred.square().sum(dims), group=layer.process_group)
    if mean is not None and var is not None:
        with novatorch.no_grad():
            mean.lerp_(batch_mean.to(mean.dtype), momentum)
            var.lerp_((squares / (count - 1)).to(var.dtype), momentum)
    scale = (squares / count + layer.eps).rsqrt()
    y = centred * (scale if layer.weight is None else scale * layer.weight).view(by_channel)
    result: Tensor = y if layer.bias is None else y + layer.bias.view(by_channel)
    return result.to(input.dtype)
