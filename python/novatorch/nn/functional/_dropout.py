"""Dropout, of single values or of whole channels."""

from __future__ import annotations

from novatorch import _C, Tensor
from novatorch.nn.functional._activation import SELU_ALPHA, SELU_SCALE

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each value with probability p and scale the rest by 1 / (1 - p)."""
    check_probability(p)
    if not training or p == 0:
        return input
    result = _C.dropout(input, p, True)
    return input.copy_(result) if inplace else result


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, leading: int) -> Tensor:
    """One draw for each index of the `leading` dimensions."""
    check_probability(p)
    if not training or p == 0:
        return input
    sizes = [*input.shape[:leading], *[1] * (input.ndim - leading)]
    kept = dropout(input.new_ones(sizes), p)
    result = _C.evaluate(
        "kept != 0 ? x * scale : 0", "x kept scale", [input, kept, 1 / (1 - p) if p < 1 else 0.0]
    )
    return input.copy_(result) if inplace else result


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length] or [channels, length]."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: got {list(input.shape)}; pass [batch, channels, length]")
    return _drop_channels(input, p, training, inplace, 2 if input.ndim == 3 else 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, ...]."""
    return _drop_channels(input, p, training, inplace, 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of volumes, with or without a batch dimension."""
    return _drop_channels(input, p, training, inplace, 2 if input.ndim == 5 else 1)


def _saturate(input: Tensor, p: float, training: bool, inplace: bool, leading: int) -> Tensor:
    """One draw for each index of the `leading` dimensions."""
    check_probability(p)
    if not training or p == 0:
        return input
    saturation = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * saturation**2)) ** -0.5 if p < 1 else 0
    sizes = [*input.shape[:leading], *[1] * (input.ndim - leading)]
    operands = [input, dropout(input.new_ones(sizes), p), saturation, p, scale]
    result = _C.evaluate(
        "((kept != 0 ? x : low) - p * low) * scale", "x kept low p scale", operands
    )
    return input.copy_(result) if inplace else result


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for SELU networks, which keeps mean 0 and variance 1."""
    return _saturate(input, p, training, inplace, input.ndim)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of [batch, channels, ...]."""
    return _saturate(input, p, training, inplace, 2)
