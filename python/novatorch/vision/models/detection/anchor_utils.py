"""The boxes at each place of each feature map, from which a detector predicts its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy

import novatorch
from novatorch import Tensor, nn

from ._utils import widened
from .transform import ImageList


def _tiled(shapes: Any, like: Tensor, steps: Sequence[float], start: float) -> Tensor:
    """Boxes that reach so far from their centres, at every place of a map, row by row."""
    reach = widened(like.new_empty(0)).new_tensor(shapes)
    y, x = (
        (novatorch.arange(side, device=like.device, dtype=reach.dtype) + start) * step
        for side, step in zip(like.shape[-2:], steps, strict=True)
    )
    centres = novatorch.stack(novatorch.broadcast_tensors(x, y[:, None]), -1).view(-1, 1, 2)
    return novatorch.cat([centres - reach, centres + reach], -1).view(-1, 4)


def _check_levels(generator: Any, feature_maps: Sequence[Tensor]) -> None:
    if len(feature_maps) != (levels := len(generator.num_anchors_per_location())):
        raise ValueError(
            f"{type(generator).__name__}: has anchors for {levels} feature maps, but got "
            f"{len(feature_maps)}; give a tuple of sizes and one of aspect ratios for each map"
        )


class AnchorGenerator(nn.Module):
    """Each map has a tuple of sizes, in pixels, and one of heights over widths."""

    def __init__(
        self, sizes: Any = ((128, 256, 512),), aspect_ratios: Any = ((0.5, 1.0, 2.0),)
    ) -> None:
        super().__init__()
        self.sizes = sizes if isinstance(sizes[0], Sequence) else tuple((size,) for size in sizes)
        for_each = isinstance(aspect_ratios[0], Sequence)
        self.aspect_ratios = aspect_ratios if for_each else (aspect_ratios,) * len(sizes)

    def _reaches(self) -> list[list[tuple[int, int]]]:
        return [
            [(round(s / r**0.5 / 2), round(s * r**0.5 / 2)) for r in ratios for s in sizes]
            for sizes, ratios in zip(self.sizes, self.aspect_ratios, strict=False)
        ]

    def num_anchors_per_location(self) -> list[int]:
        """For each map."""
        return [len(reaches) for reaches in self._reaches()]

    def forward(self, image_list: ImageList, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """[anchors, 4] for each image."""
        _check_levels(self, feature_maps)
        height, width = image_list.tensors.shape[-2:]
        levels = [
            _tiled(reaches, x, (height // x.shape[-2], width // x.shape[-1]), 0)
            for reaches, x in zip(self._reaches(), feature_maps, strict=True)
        ]
        return [novatorch.cat(levels)] * len(image_list.image_sizes)


class DefaultBoxGenerator(nn.Module):
    """SSD's anchors: two squares, and each ratio both ways. A scale is a share of the image."""

    def __init__(
        self,
        aspect_ratios: Sequence[Sequence[float]],
        min_ratio: float = 0.15,
        max_ratio: float = 0.9,
        scales: Sequence[float] | None = None,
        steps: Sequence[int] | None = None,
        clip: bool = True,
    ) -> None:
        super().__init__()
        levels = len(aspect_ratios)
        if steps is not None and len(steps) != levels:
            raise ValueError("DefaultBoxGenerator: pass a step for each list of aspect ratios")
        self.aspect_ratios, self.steps, self.clip = aspect_ratios, steps, clip
        self.scales = scales or [
            *numpy.linspace(min_ratio, max_ratio, max(levels, 2)).tolist(),
            1.0,
        ]

    def num_anchors_per_location(self) -> list[int]:
        """For each map."""
        return [2 + 2 * len(ratios) for ratios in self.aspect_ratios]

    def forward(self, image_list: ImageList, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """[anchors, 4] for each image."""
        _check_levels(self, feature_maps)
        (height, width), levels = image_list.tensors.shape[-2:], []
        for level, x in enumerate(feature_maps):
            scale, between = (
                self.scales[level],
                math.sqrt(math.prod(self.scales[level : level + 2])),
            )
            roots = [r**power for r in self.aspect_ratios[level] for power in (0.5, -0.5)]
            shapes = [(scale, scale), (between, between), *((scale * r, scale / r) for r in roots)]
            reaches = numpy.minimum(shapes, 1 if self.clip else math.inf) * (width, height) / 2
            spread = height / x.shape[-2], width / x.shape[-1]
            levels.append(
                _tiled(reaches, x, [self.steps[level]] * 2 if self.steps else spread, 0.5)
            )
        return [novatorch.cat(levels)] * len(image_list.image_sizes)
