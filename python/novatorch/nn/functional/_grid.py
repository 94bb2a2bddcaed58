"""Reading an image at places that a grid names, as spatial transformers and optical flow do."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import in_float32, widened

__all__ = ["affine_grid", "grid_sample"]


@in_float32
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid of theta [batch, 2, 3] for an image of `size`, or [batch, 3, 4] for a volume."""
    sides = list(size[2:])
    if theta.shape != (size[0], len(sides), len(sides) + 1):
        raise ValueError(
            f"affine_grid: theta is {list(theta.shape)}, which does not suit {list(size)}"
        )
    # A matrix product would round the places wherever TF32 is allowed.
    columns = theta.view(len(theta), *[1] * len(sides), *theta.shape[1:]).unbind(-1)
    grid = columns[-1]
    for axis, side in enumerate(reversed(sides)):
        centred = 2 * novatorch.arange(side, dtype=theta.dtype, device=theta.device) - (side - 1)
        places = centred / (max(side - 1, 1) if align_corners else side)
        grid = grid.addcmul(places.view(side, *[1] * (axis + 1)), columns[axis])
    return grid.contiguous()


def _inside(pixels: Tensor, side: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Brings the numbers of pixels into the image, as the padding mode says."""
    first, span = (0.0, side - 1) if align_corners else (-0.5, side)
    if padding_mode == "reflection" and span:
        pixels = first + span - ((pixels - first) % (2 * span) - span).abs()
    return pixels if padding_mode == "zeros" else pixels.clamp(0, side - 1)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's filter, with the parameter -0.75."""
    formula = "x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : -0.75 * (((x - 5) * x + 8) * x - 4)"
    return _C.evaluate(formula, "x", [distance])


def _neighbours(
    place: Tensor, side: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The pixels to read along one axis, their weights, and whether they are in the image."""
    pixels = (place + 1) * (side - 1) / 2 if align_corners else ((place + 1) * side - 1) / 2
    if mode != "bicubic":
        pixels = _inside(pixels, side, padding_mode, align_corners)
    below = pixels.floor()
    if mode == "nearest":
        pairs = [(pixels.round(), novatorch.ones_like(pixels))]
    elif mode == "bilinear":
        pairs = [(below, below + 1 - pixels), (below + 1, pixels - below)]
    else:
        pairs = [
            (
                _inside(below + step, side, padding_mode, align_corners),
                _cubic((below + step - pixels) * (1 if step > 0 else -1)),
            )
            for step in range(-1, 3)
        ]
    return [
        (
            at.nan_to_num().clamp(0, side - 1).long(),
            weight.masked_fill(at.isinf(), 0),
            (at >= 0) & (at < side),
        )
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

    The image spans -1 to 1. Volumes work alike. `mode` is "bilinear", "nearest" or "bicubic",
    and outside lie "zeros", the "border" or a "reflection".
    """
    modes = "bilinear", "nearest", "bicubic"
    if mode not in modes or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: got mode {mode!r} and padding_mode {padding_mode!r}; "
            "choose bilinear, nearest or bicubic, and zeros, border or reflection"
        )
    batch, channels, *sides = input.shape
    if grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (batch, len(sides)):
        raise RuntimeError(
            f"grid_sample: the grid {list(grid.shape)} does not suit the input {list(input.shape)}"
        )
    # A narrow float cannot tell the pixels of a large image apart.
    places = widened(grid).flatten(1, -2).unsqueeze(1)
    axes = [
        _neighbours(place, side, mode, padding_mode, bool(align_corners))
        for place, side in zip(reversed(places.unbind(-1)), sides, strict=True)
    ]
    values, total = widened(input).flatten(2), places.new_zeros(())
    for corner in product(*axes):
        index, weight, inside = corner[0]
        for (at, share, within), side in zip(corner[1:], sides[1:], strict=True):
            index, weight, inside = index * side + at, weight * share, inside & within
        operands = [total, weight, inside, values.gather(2, index.expand(-1, channels, -1))]
        total = _C.evaluate("sum + w * (inside ? x : 0)", "sum w inside x", operands)
    return total.to(input.dtype).unflatten(2, grid.shape[1:-1])
