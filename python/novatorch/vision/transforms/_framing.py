"""Functions that measure, mirror, cut and pad an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

from novatorch import Tensor
from novatorch._compat.missing import answer_in

from ..tv_tensors import KeyPoints
from ._conversion import for_each_channel
from ._coordinates import Coordinates, moved

__all__ = [
    "Size",
    "center_crop",
    "crop",
    "five_crop",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "height_and_width",
    "hflip",
    "pad",
    "ten_crop",
    "vflip",
]

Size = int | Sequence[int]

_PADDING_MODES = "constant", "edge", "reflect", "symmetric"


def get_image_size(img: Any) -> list[int]:
    """Width and height."""
    if isinstance(img, Image.Image):
        return list(img.size)
    if isinstance(img, Coordinates):
        return [img.canvas_size[1], img.canvas_size[0]]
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


def get_image_num_channels(img: Any) -> int:
    """A tensor of two dimensions has one."""
    return get_dimensions(img)[0]


def height_and_width(size: Size) -> tuple[int, int]:
    """One number stands for a square."""
    sides = [int(side) for side in (size if isinstance(size, Sequence) else numpy.ravel(size))]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"got size {size}; pass a positive number, or (height, width)")
    return sides[0], sides[-1]


def _mirrored(img: Any, axis: int) -> Any:
    """Axis 0 is x, and 1 is y."""
    size = get_image_size(img)
    if isinstance(img, Image.Image):
        return img.transpose(
            (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM)[axis]
        )
    if not isinstance(img, Coordinates):
        return img.flip(-1 - axis)
    # A key point is the index of a pixel, but the side of a box lies between pixels.
    last = size[axis] - isinstance(img, KeyPoints)

    def move(points: Tensor) -> Tensor:
        return (last - points).where(points.new_tensor([0, 1]) == axis, points)

    return moved(img, move, img.canvas_size, clamp=False)


def hflip(img: Any) -> Any:
    """Mirror left and right."""
    return _mirrored(img, 0)


def vflip(img: Any) -> Any:
    """Mirror top and bottom."""
    return _mirrored(img, 1)


def fill_colour(img: Image.Image, fill: Any) -> Any:
    """A number, or one for each band, as Pillow takes it for this image."""
    colour = tuple(fill) if isinstance(fill, Sequence) else (fill or 0,)
    colour *= len(img.getbands()) if len(colour) == 1 else 1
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
    if isinstance(img, Coordinates):
        return moved(img, lambda points: points - points.new_tensor([left, top]), (height, width))
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[-2:] == (height, width):
        return inside
    window = img.new_empty((*img.shape[:-2], height, width))
    window[...] = for_each_channel(fill, img) if isinstance(fill, Sequence) else fill or 0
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


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The four corners, row by row, and then the middle."""
    (width, height), (rows, columns) = get_image_size(img), height_and_width(size)
    if rows > height or columns > width:
        raise ValueError(f"five_crop: got size {size} for a smaller image of {(height, width)}")
    places = [(top, left) for top in (0, height - rows) for left in (0, width - columns)]
    return *(crop(img, *place, rows, columns) for place in places), center_crop(img, size)


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of the image and of its mirror image."""
    return five_crop(img, size) + five_crop(_mirrored(img, vertical_flip), size)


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
    if isinstance(img, Coordinates):
        raise ValueError(f"pad: got mode {padding_mode!r}; boxes and key points need 'constant'")
    rows = _padded_positions(height, top, bottom, padding_mode)
    columns = _padded_positions(width, left, right, padding_mode)
    if isinstance(img, Tensor):
        return img[..., rows.tolist(), :][..., columns.tolist()]
    padded = _on_canvas(img, 0, 0, len(rows), len(columns), 0)  # for the mode and the palette
    padded.frombytes(Image.fromarray(numpy.asarray(img)[rows][:, columns]).tobytes())
    return padded


answer_in(__name__)
