"""Functions that rotate, shift, scale and shear an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor, nn

from ._conversion import for_each_channel
from ._framing import InterpolationMode, fill_colour, get_image_size, pillow_filter

__all__ = ["affine", "rotate"]

Point = Sequence[float]
Interpolation = InterpolationMode | int


def _sample(img: Tensor, sources: Any, size: Sequence[int], mode: str, fill: Any) -> Tensor:
    """`sources`, [2, 3], takes a point of the result to one of the image."""
    columns, rows = numpy.meshgrid(*(numpy.arange(side) + 0.5 for side in size))
    points = numpy.stack([columns, rows, numpy.ones_like(rows)], -1) @ sources.T
    planes = (img if img.is_floating_point() else img.float()).reshape(1, -1, *img.shape[-2:])
    grid = novatorch.from_numpy(2 * points[None] / get_image_size(img) - 1).to(planes)

    def sampled(x: Tensor) -> Tensor:
        return nn.functional.grid_sample(x, grid, mode, align_corners=False)[0]

    warped = sampled(planes).view(*img.shape[:-2], size[1], size[0])
    if fill is not None:
        inside = sampled(novatorch.ones_like(planes[:, :1]))[0]
        warped = warped * inside + (1 - inside) * for_each_channel(fill, warped)
    return (warped if img.is_floating_point() else warped.round()).to(img.dtype)


def _sources(img: Any, linear: Any, translate: Point, center: Point | None) -> Any:
    """The inverse of applying `linear` about the centre and then shifting."""
    middle = numpy.array(get_image_size(img)) / 2 if center is None else numpy.array(center)
    inverse = numpy.linalg.inv(linear)
    return numpy.column_stack([inverse, middle - inverse @ (middle + translate)])


def _clockwise(degrees: float) -> Any:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return numpy.array([[cosine, -sine], [sine, cosine]])


def affine(
    img: Any,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Point,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Any = None,
    center: Point | None = None,
) -> Any:
    """Shears, scales and turns clockwise about `center`, then shifts. Angles are in degrees."""
    if scale <= 0:
        raise ValueError(f"affine: got scale={scale}; pass a positive number")
    slant = shear if isinstance(shear, Sequence) else (shear, 0)
    across, down = math.radians(slant[0]), math.radians(slant[-1])
    sheared = numpy.array([[1, 0], [-math.tan(down), 1]]) @ [[1, -math.tan(across)], [0, 1]]
    sources = _sources(img, scale * _clockwise(angle) @ sheared, translate, center)
    resampling = pillow_filter(interpolation)
    if isinstance(img, Tensor):
        return _sample(img, sources, get_image_size(img), resampling.name.lower(), fill)
    colour = fill_colour(img, fill or 0)
    return img.transform(
        img.size, Image.Transform.AFFINE, sources.ravel().tolist(), resampling, fillcolor=colour
    )


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Any = None,
) -> Any:
    """Turns anticlockwise by `angle` degrees. With `expand` the result grows to hold it all."""
    resampling, size = pillow_filter(interpolation), numpy.array(get_image_size(img))
    if not isinstance(img, Tensor):
        return img.rotate(angle, resampling, expand, center, fillcolor=fill_colour(img, fill or 0))
    sources = _sources(img, _clockwise(-angle), (0, 0), center)
    if expand:
        reach = numpy.abs(sources[:, :2]) @ size / 2
        grown = numpy.ceil((size / 2 + reach).round(4)) - numpy.floor((size / 2 - reach).round(4))
        sources[:, 2] -= sources[:, :2] @ (grown - size) / 2
        size = grown.astype(int)
    return _sample(img, sources, size.tolist(), resampling.name.lower(), fill)
