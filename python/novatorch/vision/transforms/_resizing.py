"""Functions that resize an image."""

from __future__ import annotations

import enum
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor, nn

from ..tv_tensors import Mask
from ._conversion import through_floats
from ._coordinates import Coordinates, moved
from ._framing import Size, crop, get_image_size, height_and_width

__all__ = ["InterpolationMode", "pil_modes_mapping", "resize", "resized_crop"]


class InterpolationMode(enum.Enum):
    """How `resize` samples."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | int | str
NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
pil_modes_mapping = {
    mode: Image.Resampling[mode.name.removesuffix("_EXACT")] for mode in InterpolationMode
}


def mode_for(img: Any, interpolation: Interpolation) -> InterpolationMode:
    """From a mode, its name or Pillow's number. The labels of a mask are never blended."""
    if isinstance(interpolation, int):
        interpolation = Image.Resampling(interpolation).name.lower()
    mode = InterpolationMode(interpolation)
    return NEAREST if isinstance(img, Mask) and not mode.name.startswith("NEAREST") else mode


def _resized_shape(
    width: int, height: int, size: Size | None, max_size: int | None
) -> tuple[int, int]:
    short, long = sorted((width, height))
    if size is not None:
        rows, columns = height_and_width(size)
        exact = numpy.size(size) == 2
        if max_size is not None and (exact or max_size <= rows):
            raise ValueError(
                f"resize: got size {size} and max_size {max_size}; "
                "max_size needs one smaller number"
            )
        if exact:
            return rows, columns
        short, long = rows, int(rows * long / short)
    elif max_size is None:
        raise ValueError("resize: pass size, max_size or both")
    if max_size is not None and (size is None or long > max_size):
        short, long = max(int(max_size * short / long), 1), max_size
    return (long, short) if width <= height else (short, long)


def _interpolated(
    planes: Tensor, shape: tuple[int, int], mode: InterpolationMode, antialias: bool | None
) -> Tensor:
    if mode not in (InterpolationMode.BOX, InterpolationMode.HAMMING):
        smooth = bool(antialias) and not mode.name.startswith("NEAREST")
        return nn.functional.interpolate(planes, shape, mode=mode.value, antialias=smooth)

    def matrix(old: int, new: int) -> Tensor:
        """[old, new]: what Pillow makes of each line alone."""
        lines = Image.fromarray(numpy.eye(old, dtype=numpy.float32))
        return novatorch.tensor(numpy.array(lines.resize((new, old), pil_modes_mapping[mode])))

    down, across = (
        matrix(*sides).to(planes) for sides in zip(planes.shape[2:], shape, strict=True)
    )
    return down.t() @ planes @ across


def resize(
    img: Any,
    size: Size | None,
    interpolation: Interpolation = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
    *,
    _in_bytes: bool = False,
) -> Any:
    """To (height, width), or with one number so that the shorter side has that length.

    The longer side is at most `max_size`. A Pillow image is always antialiased.
    """
    (width, height), mode = get_image_size(img), mode_for(img, interpolation)
    rows, columns = shape = _resized_shape(width, height, size, max_size)
    if shape == (height, width):
        return img
    if isinstance(img, Image.Image):
        return img.resize((columns, rows), pil_modes_mapping[mode])
    if isinstance(img, Coordinates):
        ratios = [columns / width, rows / height]
        return moved(img, lambda points: points * points.new_tensor(ratios), shape, clamp=False)
    if img.numel() == 0:
        return img.new_empty((*img.shape[:-2], *shape))
    if _in_bytes and img.dtype == novatorch.uint8 and mode.name not in ("BOX", "HAMMING"):
        planes = img.reshape(-1, *img.shape[-3:]) if img.ndim > 2 else img[None, None]
        return _interpolated(planes, shape, mode, antialias).reshape(*img.shape[:-2], *shape)
    return through_floats(img, lambda planes: _interpolated(planes, shape, mode, antialias))


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
    *,
    _in_bytes: bool = False,
) -> Any:
    """crop, and then resize."""
    window, mode = crop(img, top, left, height, width), mode_for(img, interpolation)
    return resize(window, size, mode, antialias=antialias, _in_bytes=_in_bytes)
