"""Pools the features under each region of interest to one size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import novatorch
from novatorch import _C, Tensor, nn
from novatorch.nn.modules.utils import _pair

from .boxes import box_area
from .misc import Sizes

Regions = Tensor | Sequence[Tensor]


def _numbered(boxes: Regions) -> Tensor:
    """[count, 5]: the number of an image, and a box on it."""
    if isinstance(boxes, Tensor):
        return boxes
    wide = [own.to(novatorch.promote_types(own.dtype, novatorch.float32)) for own in boxes]
    return novatorch.cat([nn.functional.pad(own, [1, 0], value=i) for i, own in enumerate(wide)])


def roi_align(
    input: Tensor,
    boxes: Regions,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """[count, channels, *output_size]: the mean of bilinear samples in each bin of each box.

    `boxes` is [count, 5], with the number of an image first, or a list with [count, 4] for each
    image. A bin's side has `sampling_ratio` samples, or by default one for each pixel. `aligned`
    puts the centres of pixels at 0.5, which is more exact.
    """
    rois, (rows, columns) = _numbered(boxes), _pair(output_size)
    return _C.roi_align(input, rois, rows, columns, spatial_scale, sampling_ratio, aligned)


def roi_pool(
    input: Tensor, boxes: Regions, output_size: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    """Like `roi_align`, but each bin gives the greatest of its whole pixels."""
    rows, columns = _pair(output_size)
    return _C.roi_pool(input, _numbered(boxes), rows, columns, spatial_scale)


class RoIAlign(nn.Module):
    """`roi_align` as a layer."""

    def __init__(
        self, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Regions) -> Tensor:
        sampling = self.sampling_ratio, self.aligned
        return roi_align(input, rois, self.output_size, self.spatial_scale, *sampling)


class RoIPool(nn.Module):
    """`roi_pool` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Regions) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class MultiScaleRoIAlign(nn.Module):
    """`roi_align` from the level of a pyramid that suits each box.

    A box of side `canonical_scale` goes to the map whose stride is 2 ** `canonical_level`, and one
    of half that side to the next finer one.
    """

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: Sizes,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names, self.output_size = featmap_names, _pair(output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level

    def forward(
        self,
        x: Mapping[str, Tensor],
        boxes: Sequence[Tensor],
        image_shapes: Sequence[Sequence[int]],
    ) -> Tensor:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if not maps:
            raise ValueError(f"MultiScaleRoIAlign: none of {self.featmap_names} is among {list(x)}")
        height, rois = max(shape[0] for shape in image_shapes), _numbered(boxes)
        levels = [round(math.log2(height / features.shape[-2])) for features in maps]

        def pooled(i: int, chosen: Tensor) -> Tensor:
            return roi_align(
                maps[i], chosen, self.output_size, 2.0 ** -levels[i], self.sampling_ratio
            )

        if len(maps) == 1:
            return pooled(0, rois)
        octaves = (box_area(rois[:, 1:]).sqrt() / self.canonical_scale).log2().nan_to_num(0.0)
        wanted = (self.canonical_level + octaves + 1e-6).floor() - levels[0]
        wanted = wanted.clamp(0, min(levels[-1] - levels[0], len(maps) - 1)).long()
        order = wanted.argsort(stable=True)
        parts = rois[order].split(wanted.bincount(minlength=len(maps)).tolist())
        return novatorch.cat([pooled(i, part) for i, part in enumerate(parts)])[order.argsort()]

    def extra_repr(self) -> str:
        return f"{self.featmap_names}, {self.output_size}, sampling_ratio={self.sampling_ratio}"
