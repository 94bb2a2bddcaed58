"""Lays batches of images out in a grid, draws on them, and saves them."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor

from ._drawing import draw_bounding_boxes, draw_keypoints, draw_segmentation_masks
from .transforms.functional import to_pil_image

__all__ = [
    "draw_bounding_boxes",
    "draw_keypoints",
    "draw_segmentation_masks",
    "make_grid",
    "save_image",
]


def _as_colour_batch(images: Tensor | list[Tensor]) -> Tensor:
    batch = novatorch.stack(images) if isinstance(images, list) else images
    if not isinstance(batch, Tensor):
        raise TypeError(f"make_grid: got {type(images)}; pass a tensor or a list of tensors")
    if not 2 <= batch.ndim <= 4 or batch.numel() == 0:
        raise ValueError(
            f"make_grid: got shape {list(batch.shape)}; pass [images, channels, height, width]"
        )
    batch = batch.detach().reshape((1,) * (4 - batch.ndim) + tuple(batch.shape))
    return batch.repeat(1, 3, 1, 1) if batch.shape[1] == 1 else batch


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One image [channels, height, width] of many, with `nrow` in each row.

    `normalize` maps `value_range` to [0, 1]. By default that is the range of all the values or,
    with `scale_each`, of each image.
    """
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: got nrow={nrow}, padding={padding}; pass at least 1 and 0")
    batch = _as_colour_batch(tensor)
    if normalize:
        parts = batch.split(1) if scale_each else [batch]
        batch = novatorch.cat([_stretched(part, value_range) for part in parts])
    count, channels, height, width = batch.shape
    if count == 1:
        return batch[0]
    columns = min(nrow, count)
    down, across = height + padding, width + padding
    size = channels, -(-count // columns) * down + padding, columns * across + padding
    grid = batch.new_full(size, pad_value)
    for number, image in enumerate(batch):
        top, left = number // columns * down + padding, number % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(
    tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any
) -> None:
    """Save values in [0, 1] to a path or an open file. Other keywords go to `make_grid`."""
    grid = make_grid(tensor, **kwargs)
    if grid.dtype != novatorch.uint8:
        grid = (grid.float() * 255 + 0.5).clamp(0, 255).to(novatorch.uint8)
    to_pil_image(grid).save(fp, format=format)
