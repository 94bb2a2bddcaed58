"""Functions that convert, normalise, cut, pad and resize an image."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor, nn

__all__ = [
    "InterpolationMode",
    "Size",
    "center_crop",
    "crop",
    "get_dimensions",
    "get_image_size",
    "height_and_width",
    "hflip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "scale_bytes",
    "to_pil_image",
    "to_tensor",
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


def _channels_first(pic: Any) -> Tensor:
    """A copy of the pixels."""
    if not isinstance(pic, Image.Image | numpy.ndarray):
        raise TypeError(f"got {type(pic)}; pass a Pillow image or a NumPy array")
    pixels = numpy.asarray(pic)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"got an array {list(pixels.shape)}; pass [height, width, channels]")
    planes = pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
    return novatorch.from_numpy(planes.copy())


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """A tensor [channels, height, width] of the image's own values."""
    return _channels_first(pic)


def scale_bytes(pixels: Tensor) -> Tensor:
    """Bytes become floats in [0, 1], and other values stay as they are."""
    return pixels / 255 if pixels.dtype == novatorch.uint8 else pixels


def to_tensor(pic: Any) -> Tensor:
    """A tensor [channels, height, width] from a Pillow image or an array with channels last."""
    if isinstance(pic, Image.Image) and pic.mode == "1":
        pic = pic.convert("L")
    return scale_bytes(_channels_first(pic))


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """From a tensor with channels first, or an array with them last. Floats are in [0, 1]."""
    if not isinstance(pic, Tensor | numpy.ndarray):
        raise TypeError(f"to_pil_image: got {type(pic)}; pass a tensor or a NumPy array")
    shape = list(pic.shape)
    if isinstance(pic, Tensor):
        pic = (pic.float() if pic.is_floating_point() else pic).detach().cpu().numpy()
        pic = pic.transpose(1, 2, 0) if pic.ndim == 3 else pic
    if pic.ndim not in (2, 3) or (pic.ndim == 3 and pic.shape[2] > 4):
        raise ValueError(f"to_pil_image: got shape {shape}; pass one image of 1 to 4 channels")
    if pic.dtype.kind == "f" and mode != "F":
        pic = (pic * 255).clip(0, 255).astype(numpy.uint8)
    image = Image.fromarray(pic[..., 0] if pic.shape[2:] == (1,) else pic)
    if mode is None or mode == image.mode:
        return image
    if len(Image.new(mode, (1, 1)).tobytes()) != pic[0, 0].nbytes:
        raise ValueError(
            f"to_pil_image: mode {mode} does not fit {pic.dtype} values of shape {shape}"
        )
    return Image.frombytes(mode, image.size, image.tobytes())


def _numbers(values: Any) -> tuple[float, ...]:
    """From a number, a sequence, an array or a tensor."""
    if hasattr(values, "reshape"):
        return tuple(values.reshape(-1).tolist())
    return tuple(map(float, values)) if isinstance(values, Sequence) else (float(values),)


def for_each_channel(values: Any, like: Tensor) -> Tensor:
    return _constants(_numbers(values), like.dtype, like.device)


@functools.lru_cache(maxsize=64)
def _constants(numbers: tuple[float, ...], dtype: Any, device: Any) -> Tensor:
    return novatorch.tensor(numbers, dtype=dtype, device=device).reshape(-1, 1, 1)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """(tensor - mean) / std, with one number of each for all channels, or for each."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor)
        raise TypeError(f"normalize: got {got}; pass a float tensor, such as ToTensor gives")
    shift, scale = for_each_channel(mean, tensor), for_each_channel(std, tensor)
    if tensor.ndim < 3 or not {len(shift), len(scale)} <= {1, tensor.shape[-3]}:
        raise ValueError(
            f"normalize: got an image {list(tensor.shape)} with {len(shift)} means and "
            f"{len(scale)} deviations; pass [..., channels, height, width] and one a channel"
        )
    if 0 in _numbers(std):
        raise ValueError(f"normalize: got std {std}; none may be zero")
    return (tensor.sub_(shift) if inplace else tensor - shift).div_(scale)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Luminance, by the weights of ITU-R 601, in one channel or three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: got {num_output_channels} channels; pass 1 or 3")
    if not isinstance(img, Tensor):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] != 1:
        red, green, blue = img.split(1, dim=-3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return novatorch.cat([img] * num_output_channels, dim=-3)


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
