"""Reading an image at places that a grid names, as spatial transformers and optical flow do."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import novatorch
from novatorch import Tensor

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid of theta [batch, 2, 3] for an image of `size`, or [batch, 3, 4] for a volume."""
    sides = list(size[2:])
    if theta.shape != (size[0], len(sides), len(sides) + 1):
        raise ValueError(
            f"affine_grid: theta is {list(theta.shape)}, which does not suit {list(size)}"
        )
    axes = []
    for side in sides:
        centred = 2 * novatorch.arange(side, dtype=theta.dtype, device=theta.device) - (side - 1)
        axes.append(centred / (max(side - 1, 1) if align_corners else side))
    places = novatorch.stack(
        [*reversed(novatorch.meshgrid(axes, indexing="ij")), theta.new_ones(sides)], -1
    )
    return (places.flatten(0, -2) @ theta.mT).unflatten(1, sides)


def _in_pixels(place: Tensor, side: int, padding_mode: str, align_corners: bool) -> Tensor:
    """From [-1, 1] to the numbers of the pixels, brought inside as the padding mode says."""
    first, span = (0.0, side - 1) if align_corners else (-0.5, side)
    offset = (place + 1) * span / 2
    if padding_mode == "reflection" and span:
        offset = span - (offset % (2 * span) - span).abs()
    pixels = first + offset
    return pixels if padding_mode == "zeros" else pixels.clamp(0, side - 1)


def _neighbours(pixels: Tensor, side: int, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels to read along one axis, each with its weight, which is 0 outside the image."""
    below = pixels.floor()
    pairs = [(below, below + 1 - pixels), (below + 1, pixels - below)]
    if mode == "nearest":
        pairs = [(pixels.round(), novatorch.ones_like(pixels))]
    return [
        (at.nan_to_num().clamp(0, side - 1).long(), weight * ((at >= 0) & (at < side)))
        for at, weight in pairs
    ]


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """input [batch, channels, height, width] at the (x, y) of grid [batch, rows, columns, 2].

    The image spans -1 to 1. Volumes work alike. `mode` is "bilinear" or "nearest", and outside
    lie "zeros", the "border" or a "reflection".
    """
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: got mode {mode!r} and padding_mode {padding_mode!r}; "
            "choose bilinear or nearest, and zeros, border or reflection"
        )
    batch, channels, *sides = input.shape
    if grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (batch, len(sides)):
        raise RuntimeError(
            f"grid_sample: the grid {list(grid.shape)} does not suit the input {list(input.shape)}"
        )
    # A narrow float cannot tell the pixels of a large image apart.
    places = (
        grid.to(novatorch.promote_types(grid.dtype, novatorch.float32)).flatten(1, -2).unsqueeze(1)
    )
    axes = [
        _neighbours(_in_pixels(place, side, padding_mode, bool(align_corners)), side, mode)
        for place, side in zip(reversed(places.unbind(-1)), sides, strict=True)
    ]
    values, total = input.flatten(2), places.new_zeros(())
    for corner in product(*axes):
        index, weight = corner[0]
        for (at, share), side in zip(corner[1:], sides[1:], strict=True):
            index, weight = index * side + at, weight * share
        total = total + weight * values.gather(2, index.expand(-1, channels, -1))
    return total.to(input.dtype).unflatten(2, grid.shape[1:-1])
