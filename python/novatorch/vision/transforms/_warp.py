"""Functions that rotate, shift, scale, shear and otherwise distort an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor, nn

from ._conversion import for_each_channel, through_floats, through_tensor
from ._coordinates import Coordinates, moved, projection
from ._framing import fill_colour, get_image_size
from ._resizing import BILINEAR, NEAREST, Interpolation, mode_for, pil_modes_mapping

__all__ = ["affine", "elastic_transform", "perspective", "rotate"]

Point = Sequence[float]


def _pixel_centres(size: Sequence[int], device: Any) -> Tensor:
    """[height, width, 2] in float64, for a size that is (width, height)."""
    x, y = (novatorch.arange(side, dtype=novatorch.float64, device=device) + 0.5 for side in size)
    return novatorch.stack(novatorch.broadcast_tensors(x, y[:, None]), -1)


def _sampled(img: Tensor, sources: Tensor, interpolation: Interpolation, fill: Any) -> Tensor:
    """Each pixel of the result is taken from the point of the image that `sources` holds for it."""
    mode = mode_for(img, interpolation).value.removesuffix("-exact")
    if img.numel() == 0:
        return img.new_empty((*img.shape[:-2], *sources.shape[:2]))
    grid = (2 * sources / sources.new_tensor(get_image_size(img)) - 1)[None]

    def sample(planes: Tensor) -> Tensor:
        points = grid.to(planes.dtype)
        warped = nn.functional.grid_sample(planes, points, mode, align_corners=False)
        if fill is None:
            return warped
        warped = warped.reshape(*img.shape[:-2], *sources.shape[:2])
        everywhere = novatorch.ones_like(planes[:, :1])
        inside = nn.functional.grid_sample(everywhere, points, mode, align_corners=False)[0, 0]
        return warped * inside + (1 - inside) * for_each_channel(fill, warped)

    return through_floats(img, sample)


def _projected(
    img: Any, sources: Any, size: Sequence[int], interpolation: Interpolation, fill: Any
) -> Any:
    """`sources`, 3 x 3, takes a point of the result to one of the image."""
    if isinstance(img, Coordinates):
        return moved(img, projection(numpy.linalg.inv(sources)), (size[1], size[0]))
    if isinstance(img, Tensor):
        points = projection(sources)(_pixel_centres(size, img.device))
        return _sampled(img, points, interpolation, fill)
    kind = Image.Transform.PERSPECTIVE if sources[2, :2].any() else Image.Transform.AFFINE
    resampling, colour = pil_modes_mapping[mode_for(img, interpolation)], fill_colour(img, fill)
    coefficients = sources.ravel()[:8].tolist()
    return img.transform((size[0], size[1]), kind, coefficients, resampling, fillcolor=colour)


def _sources(img: Any, linear: Any, translate: Point, center: Point | None) -> Any:
    """The inverse of applying `linear` about the centre and then shifting."""
    middle = numpy.array(get_image_size(img)) / 2 if center is None else numpy.array(center)
    inverse = numpy.linalg.inv(linear)
    shift = middle - inverse @ (middle + translate)
    return numpy.vstack([numpy.column_stack([inverse, shift]), (0, 0, 1)])


def _clockwise(degrees: float) -> Any:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return numpy.array([[cosine, -sine], [sine, cosine]])


def affine(
    img: Any,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Point,
    interpolation: Interpolation = NEAREST,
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
    return _projected(img, sources, get_image_size(img), interpolation, fill)


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Any = None,
) -> Any:
    """Turns anticlockwise by `angle` degrees. With `expand` the result grows to hold it all."""
    size = numpy.array(get_image_size(img))
    if isinstance(img, Image.Image):
        resampling = pil_modes_mapping[mode_for(img, interpolation)]
        pivot: Any = center
        return img.rotate(angle, resampling, expand, pivot, fillcolor=fill_colour(img, fill))
    sources = _sources(img, _clockwise(-angle), (0, 0), center)
    if expand:
        reach = numpy.abs(sources[:2, :2]) @ size / 2
        grown = numpy.ceil((size / 2 + reach).round(4)) - numpy.floor((size / 2 - reach).round(4))
        sources[:2, 2] -= sources[:2, :2] @ (grown - size) / 2
        size = grown.astype(int)
    return _projected(img, sources, size.tolist(), interpolation, fill)


def perspective(
    img: Any,
    startpoints: Sequence[Point] | None,
    endpoints: Sequence[Point] | None,
    interpolation: Interpolation = BILINEAR,
    fill: Any = None,
    coefficients: Sequence[float] | None = None,
) -> Any:
    """Takes four points to four others. Or give Pillow's eight `coefficients` of the inverse."""
    if coefficients is None and startpoints is not None and endpoints is not None:
        if numpy.shape(startpoints) != (4, 2) or numpy.shape(endpoints) != (4, 2):
            raise ValueError("perspective: pass four startpoints and four endpoints, each (x, y)")
        equations = [
            row
            for (x, y), (u, v) in zip(endpoints, startpoints, strict=True)
            for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
        ]
        solution = numpy.linalg.lstsq(numpy.array(equations, float), numpy.ravel(startpoints), None)
        coefficients = solution[0].tolist()
    elif coefficients is None or len(coefficients) != 8 or startpoints or endpoints:
        raise ValueError("perspective: pass either startpoints and endpoints, or 8 coefficients")
    sources = numpy.append(coefficients or (), 1.0).reshape(3, 3)
    return _projected(img, sources, get_image_size(img), interpolation, fill)


def elastic_transform(
    img: Any, displacement: Tensor, interpolation: Interpolation = BILINEAR, fill: Any = None
) -> Any:
    """Takes each pixel from `displacement` [1, height, width, 2] away, where 2 spans the image."""
    width, height = size = get_image_size(img)
    if displacement.shape != (1, height, width, 2):
        raise ValueError(
            f"elastic: got displacement {list(displacement.shape)}; pass {[1, height, width, 2]}"
        )
    if isinstance(img, Image.Image):
        return through_tensor(
            img, lambda x: elastic_transform(x, displacement, interpolation, fill)
        )
    offsets = displacement[0].to(img.device, novatorch.float64)
    offsets = offsets * offsets.new_tensor(size) / 2
    if not isinstance(img, Coordinates):
        return _sampled(img, _pixel_centres(size, img.device) + offsets, interpolation, fill)

    def move(points: Tensor) -> Tensor:
        """To first order, the inverse of a displacement is its negative."""
        x, y = points.round().long().unbind(-1)
        return points - offsets[y.clamp(0, height - 1), x.clamp(0, width - 1)]

    return moved(img, move, (height, width))
