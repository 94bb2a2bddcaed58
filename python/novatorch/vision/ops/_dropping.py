"""Regularisers that drop whole residual branches, or blocks of a feature map."""

from __future__ import annotations

import math

from novatorch import Tensor, nn


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Zeroes the whole "batch", or each "row" of it, with probability `p`, and scales the rest."""
    if not 0 <= p <= 1 or mode not in ("batch", "row"):
        raise ValueError(
            f"stochastic_depth: got p={p} and mode {mode!r}; pass 0 to 1, and 'batch' or 'row'"
        )
    if not training or p == 0:
        return input
    gates = input.new_ones((len(input) if mode == "row" else 1, *[1] * (input.ndim - 1)))
    return input * nn.functional.dropout(gates, p)


class StochasticDepth(nn.Module):
    """`stochastic_depth` as a layer."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"


def drop_block2d(
    input: Tensor,
    p: float,
    block_size: int,
    inplace: bool = False,
    eps: float = 1e-6,
    training: bool = True,
) -> Tensor:
    """Zeroes squares that together cover about `p` of each plane, and scales the rest."""
    if not training or p == 0:
        return input
    side = min(block_size, *input.shape[2:])
    if not 0 <= p <= 1 or input.ndim != 4 or side % 2 == 0:
        raise ValueError(
            f"drop_block2d: got input {list(input.shape)}, p={p} and blocks of {side}; "
            "pass [batch, channels, height, width], 0 to 1 and an odd size"
        )
    places = [length - side + 1 for length in input.shape[2:]]
    rate = p * math.prod(input.shape[2:]) / (side**2 * math.prod(places))
    corners = input.new_empty((*input.shape[:2], *places)).bernoulli_(rate)
    kept = 1 - nn.functional.max_pool2d(nn.functional.pad(corners, [side - 1] * 4), side, 1)
    factor = kept * (kept.numel() / (eps + kept.float().sum()))
    return input.mul_(factor) if inplace else input * factor


class DropBlock2d(nn.Module):
    """`drop_block2d` as a layer."""

    def __init__(self, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6) -> None:
        super().__init__()
        self.p, self.block_size, self.inplace, self.eps = p, block_size, inplace, eps

    def forward(self, input: Tensor) -> Tensor:
        return drop_block2d(input, self.p, self.block_size, self.inplace, self.eps, self.training)
