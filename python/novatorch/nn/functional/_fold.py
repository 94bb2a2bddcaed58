"""Moving an image's values between its places and its channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from novatorch import _C, Tensor

__all__ = [
    "channel_shuffle",
    "fold",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "pixel_shuffle",
    "pixel_unshuffle",
    "unfold",
]

Pair = int | Sequence[int]


def _is_channels_last(x: Tensor) -> bool:
    return x.ndim == 4 and not x.is_contiguous() and x.movedim(1, -1).is_contiguous()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """[..., channels * r * r, height, width] -> [..., channels, height * r, width * r]."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise RuntimeError(
            f"pixel_shuffle: got input {list(input.shape)} and factor {r}; "
            "the channels must be a multiple of its square"
        )
    blocks = input.unflatten(-3, (input.shape[-3] // (r * r), r, r))
    if _is_channels_last(input):
        return blocks.permute(0, 4, 2, 5, 3, 1).flatten(3, 4).flatten(1, 2).movedim(-1, 1)
    return blocks.movedim(-3, -1).movedim(-4, -3).flatten(-2).flatten(-3, -2)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(
            f"pixel_unshuffle: got input {list(input.shape)} and factor {r}; "
            "height and width must be multiples of it"
        )
    blocks = input.unflatten(-2, (input.shape[-2] // r, r)).unflatten(-1, (input.shape[-1] // r, r))
    if _is_channels_last(input):
        return blocks.permute(0, 2, 4, 1, 3, 5).flatten(3).movedim(-1, 1)
    return blocks.movedim(-3, -4).movedim(-1, -3).flatten(-5, -3)


def unfold(
    input: Tensor, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1
) -> Tensor:
    """Each sliding window of [batch, channels, height, width] as a column.

    The result is [batch, channels * kernel area, windows]. The batch may be left out.
    """
    return _C.im2col(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor,
    output_size: Pair,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
) -> Tensor:
    """Adds up the columns that `unfold` makes, into an image of `output_size`."""
    return _C.col2im(input, output_size, kernel_size, dilation, padding, stride)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals the channels of [batch, channels, ...] out of their groups, one from each in turn."""
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).flatten(1, 2)


def max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts pooled values back at the `indices` that max pooling returned, among zeros."""
    if indices.shape != input.shape or input.ndim - rank not in (1, 2):
        raise RuntimeError(
            f"max_unpool{rank}d: got indices {list(indices.shape)} for an input "
            f"{list(input.shape)}; pass both as max_pool{rank}d returned them"
        )
    kernels, steps, pads = (
        [*value] * (rank // len(value)) if isinstance(value, Sequence) else [value] * rank
        for value in (kernel_size, stride or kernel_size, padding)
    )
    if any(len(setting) != rank for setting in (kernels, steps, pads)):
        raise RuntimeError(f"max_unpool{rank}d: pass 1 or {rank} values for each setting")
    settings = zip(input.shape[-rank:], kernels, steps, pads, strict=True)
    usual = [(n - 1) * s + k - 2 * p for n, k, s, p in settings]
    sides = list(output_size[-rank:]) if output_size else usual
    if len(sides) != rank or any(
        abs(side - near) >= step for side, near, step in zip(sides, usual, steps, strict=True)
    ):
        raise ValueError(
            f"max_unpool{rank}d: got output_size {sides}; pass one within a stride of {usual}"
        )
    planes = input.new_zeros(*input.shape[:-rank], math.prod(sides))
    return planes.scatter_(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, sides)


def max_unpool1d(input: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`max_unpool` of the last dimension."""
    return max_unpool(1, input, indices, *args, **kwargs)


def max_unpool2d(input: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`max_unpool` of the last two dimensions."""
    return max_unpool(2, input, indices, *args, **kwargs)


def max_unpool3d(input: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`max_unpool` of the last three dimensions."""
    return max_unpool(3, input, indices, *args, **kwargs)
