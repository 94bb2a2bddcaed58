"""Functions that measure, mirror, cut, pad and resize an image."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor, nn

from ._conversion import for_each_channel

__all__ = [
    "InterpolationMode",
    "Size",
    "center_crop",
    "crop",
    "get_dimensions",
    "get_image_size",
    "height_and_width",
    "hflip",
    "pad",
    "resize",
    "resized_crop",
    "vflip",
]

Size = int | Sequence[int]

_PADDING_MODES = "constant", "edge", "reflect", "symmetric"


class InterpolationMode(enum.Enum):
    """How `resize` samples."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def get_image_size(img: Any) -> list[int]:
    """Width and height."""
    if isinstance(img, Image.Image):
        return list(img.size)
    if isinstance(img, Tensor) and img.ndim >= 2:
        return [img.shape[-1], img.shape[-2]]
    raise TypeError(
        f"got {type(img)}; pass a Pillow image, or a tensor [..., height, width] (see ToTensor)"
    )


def get_dimensions(img: Any) -> list[int]:
    """Channels, height and width."""
    width, height = get_image_size(img)
    if isinstance(img, Image.Image):
        return [len(img.getbands()), height, width]
    return [img.shape[-3] if img.ndim > 2 else 1, height, width]


def height_and_width(size: Size) -> tuple[int, int]:
    """One number stands for a square."""
    sides = [int(side) for side in (size if isinstance(size, Sequence) else [size])]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"got size {size}; pass a positive number, or (height, width)")
    return sides[0], sides[-1]


def hflip(img: Any) -> Any:
    """Mirror left and right."""
    return (
        img.flip(-1) if isinstance(img, Tensor) else img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    )


def vflip(img: Any) -> Any:
    """Mirror top and bottom."""
    return (
        img.flip(-2) if isinstance(img, Tensor) else img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    )


def fill_colour(img: Image.Image, fill: Any) -> Any:
    """A number, or one for each band, as Pillow takes it for this image."""
    colour = tuple(fill) if isinstance(fill, Sequence) else (fill,) * len(img.getbands())
    colour = colour if img.mode == "F" else tuple(map(int, colour))
    return colour if len(colour) > 1 else colour[0]


def _on_canvas(img: Any, top: int, left: int, height: int, width: int, fill: Any) -> Any:
    """The window at (top, left), where all that lies outside the image is `fill`."""
    if isinstance(img, Image.Image):
        canvas = Image.new(img.mode, (width, height), fill_colour(img, fill))
        if img.palette:
            canvas.putpalette(img.palette)
        canvas.paste(img, (-left, -top))
        return canvas
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[-2:] == (height, width):
        return inside
    window = img.new_empty((*img.shape[:-2], height, width))
    window[...] = for_each_channel(fill, img) if isinstance(fill, Sequence) else fill
    row, column = max(-top, 0), max(-left, 0)
    window[..., row : row + inside.shape[-2], column : column + inside.shape[-1]] = inside
    return window


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A window of the image. What lies outside it is zero."""
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    return _on_canvas(img, top, left, height, width, 0)


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of the image, padded with zeros if it is too small."""

    def start(side: int, wanted: int) -> int:
        return round((side - wanted) / 2) if side >= wanted else -((wanted - side) // 2)

    (width, height), (rows, columns) = get_image_size(img), height_and_width(output_size)
    return crop(img, start(height, rows), start(width, columns), rows, columns)


def _padded_positions(size: int, before: int, after: int, mode: Any) -> Any:
    """Which line of the image each padded line repeats. Negative padding cuts."""
    kept = numpy.arange(max(-before, 0), size - max(-after, 0))
    return numpy.pad(kept, (max(before, 0), max(after, 0)), mode)


def pad(img: Any, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """`padding` is one number, (sides, top and bottom), or (left, top, right, bottom)."""
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4) or padding_mode not in _PADDING_MODES:
        raise ValueError(
            f"pad: got padding {padding} and mode {padding_mode!r}; "
            f"pass 1, 2 or 4 numbers, and one of {', '.join(_PADDING_MODES)}"
        )
    left, top, right, bottom = sides * (4 // len(sides))
    width, height = get_image_size(img)
    if padding_mode == "constant":
        return _on_canvas(img, -top, -left, top + height + bottom, left + width + right, fill)
    rows = _padded_positions(height, top, bottom, padding_mode)
    columns = _padded_positions(width, left, right, padding_mode)
    if isinstance(img, Tensor):
        return img[..., rows.tolist(), :][..., columns.tolist()]
    padded = _on_canvas(img, 0, 0, len(rows), len(columns), 0)  # for the mode and the palette
    padded.frombytes(Image.fromarray(numpy.asarray(img)[rows][:, columns]).tobytes())
    return padded


def _resized_shape(width: int, height: int, size: Size, max_size: int | None) -> tuple[int, int]:
    rows, columns = height_and_width(size)
    exact = isinstance(size, Sequence) and len(size) == 2
    if max_size is not None and (exact or max_size <= rows):
        raise ValueError(
            f"resize: got size {size} and max_size {max_size}; max_size needs one smaller number"
        )
    if exact:
        return rows, columns
    short, long = rows, int(rows * max(width, height) / min(width, height))
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def pillow_filter(interpolation: InterpolationMode | int) -> Image.Resampling:
    if isinstance(interpolation, InterpolationMode):
        return Image.Resampling[interpolation.name.removesuffix("_EXACT")]
    return Image.Resampling(interpolation)


@functools.lru_cache(maxsize=16)
def _resampling_matrix(old: int, new: int, resampling: Image.Resampling) -> Tensor:
    """[old, new]: what Pillow makes of each line alone."""
    identity = Image.fromarray(numpy.eye(old, dtype=numpy.float32))
    return novatorch.from_numpy(numpy.array(identity.resize((new, old), resampling)))


def _resize_tensor(
    img: Tensor, shape: tuple[int, int], interpolation: Any, antialias: bool
) -> Tensor:
    resampling = pillow_filter(interpolation)
    values = img if img.dtype == novatorch.float64 else img.float()
    nearest = resampling == Image.Resampling.NEAREST
    if interpolation == InterpolationMode.NEAREST_EXACT or (antialias and not nearest):
        down, across = (
            _resampling_matrix(old, new, resampling).to(values)
            for old, new in zip(img.shape[-2:], shape, strict=True)
        )
        values = down.t() @ values @ across
    else:
        planes = values.reshape(1, -1, *img.shape[-2:])
        planes = nn.functional.interpolate(planes, shape, mode=resampling.name.lower())
        values = planes.reshape(*img.shape[:-2], *shape)
    if img.dtype == novatorch.uint8:
        values = values.clamp(0, 255)
    return (values if img.is_floating_point() else values.round()).to(img.dtype)


def resize(
    img: Any,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """To (height, width), or with one number so that the shorter side has that length.

    A Pillow image is always antialiased.
    """
    width, height = get_image_size(img)
    shape = _resized_shape(width, height, size, max_size)
    if shape == (height, width):
        return img
    if isinstance(img, Tensor):
        return _resize_tensor(img, shape, interpolation, bool(antialias))
    return img.resize((shape[1], shape[0]), pillow_filter(interpolation))


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """crop, and then resize."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)
