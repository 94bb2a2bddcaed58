"""Reading an image at places that a grid names, as spatial transformers and optical flow do."""

from __future__ import annotations

from collections.abc import Sequence

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import in_float32

__all__ = ["affine_grid", "grid_sample"]


@in_float32
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid of theta [batch, 2, 3] for an image of `size`, or [batch, 3, 4] for a volume."""
    sides = list(size[2:])
    if theta.shape != (size[0], len(sides), len(sides) + 1):
        raise ValueError(
            f"affine_grid: theta is {list(theta.shape)}, which does not suit {list(size)}"
        )
    # A matmul would round the positions wherever TF32 is allowed.
    columns = theta.view(len(theta), *[1] * len(sides), *theta.shape[1:]).unbind(-1)
    grid = columns[-1]
    for axis, side in enumerate(reversed(sides)):
        centred = 2 * novatorch.arange(side, dtype=theta.dtype, device=theta.device) - (side - 1)
        places = centred / (max(side - 1, 1) if align_corners else side)
        grid = grid.addcmul(places.view(side, *[1] * (axis + 1)), columns[axis])
    return grid.contiguous()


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
    return _C._grid_sample(input, grid, mode, padding_mode, bool(align_corners))
