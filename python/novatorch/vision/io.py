"""Reads and writes images as uint8 tensors [channels, height, width], through Pillow."""

from __future__ import annotations

import enum
import os
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy
from PIL import Image, ImageOps, ImageSequence

import novatorch
from novatorch import Tensor
from novatorch.data._files import Location

from .transforms._conversion import pil_to_tensor, to_pil_image

__all__ = [
    "ImageReadMode",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

_FORMATS = "JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM"


class ImageReadMode(enum.Enum):
    """The channels to decode to. UNCHANGED gives those stored, which for a palette are indices."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


Mode = ImageReadMode | str


def _as_tensor(data: bytes) -> Tensor:
    return novatorch.from_numpy(numpy.frombuffer(bytearray(data), numpy.uint8))


def _as_bytes(op: str, data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype != novatorch.uint8 or data.ndim != 1:
        got = f"{data.dtype} {list(data.shape)}" if isinstance(data, Tensor) else type(data)
        raise RuntimeError(f"{op}: got {got}; pass a file's bytes, as read_file gives them")
    return bytes(data.cpu().numpy().tobytes())


def read_file(path: Location) -> Tensor:
    """The bytes of a file, as a uint8 vector."""
    return _as_tensor(Path(path).read_bytes())


def write_file(filename: Location, data: Tensor) -> None:
    """Writes a uint8 vector."""
    Path(filename).write_bytes(_as_bytes("write_file", data))


def _pixels(image: Image.Image, mode: ImageReadMode) -> Tensor:
    if not image.mode.startswith("I;16"):
        wanted = ["L" if image.mode == "1" else image.mode, "L", "LA", "RGB", "RGBA"][mode.value]
        return pil_to_tensor(image.convert(wanted) if wanted != image.mode else image)
    grey = numpy.asarray(image).astype(numpy.uint16)  # Pillow's conversions would clip it
    planes = [grey] * (3 if mode.value >= 3 else 1)
    opaque = [numpy.full_like(grey, 65535)] if mode.value in (2, 4) else []
    return novatorch.from_numpy(numpy.stack(planes + opaque))


def _decode(op: str, source: Any, formats: tuple[str, ...], mode: Mode, upright: bool) -> Tensor:
    if isinstance(mode, str):
        if mode.upper() not in ImageReadMode.__members__:
            raise ValueError(f"{op}: got mode {mode!r}; pass one of {[*ImageReadMode.__members__]}")
        mode = ImageReadMode[mode.upper()]
    is_path = isinstance(source, str | os.PathLike)
    data = Path(source).read_bytes() if is_path else _as_bytes(op, source)
    try:
        image = Image.open(BytesIO(data), formats=formats)
        if image.format == "GIF":
            mode = ImageReadMode(mode.value or ImageReadMode.RGB)
            frames = [_pixels(frame, mode) for frame in ImageSequence.Iterator(image)]
            return novatorch.stack(frames).squeeze(0)
        if mode == ImageReadMode.GRAY:
            image.draft("L", None)  # a JPEG file stores its luminance
        return _pixels(ImageOps.exif_transpose(image) if upright else image, mode)
    except (OSError, SyntaxError) as error:
        raise RuntimeError(
            f"{op}: cannot read {source if is_path else 'the bytes'} as an image "
            f"({', '.join(formats)}): {error}"
        ) from None


def decode_image(
    input: Tensor | Location,
    mode: Mode = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """From a path or a file's bytes. An animated GIF has its frames in a leading dimension."""
    return _decode("decode_image", input, _FORMATS, mode, apply_exif_orientation)


def read_image(
    path: Location, mode: Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` of a path."""
    return _decode("read_image", path, _FORMATS, mode, apply_exif_orientation)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: Mode = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """One image or a list. It is decoded on the CPU, and then moved to `device`."""
    if isinstance(input, list):
        return [decode_jpeg(data, mode, device, apply_exif_orientation) for data in input]
    return _decode("decode_jpeg", input, ("JPEG",), mode, apply_exif_orientation).to(device)


def decode_png(
    input: Tensor, mode: Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` for PNG only."""
    return _decode("decode_png", input, ("PNG",), mode, apply_exif_orientation)


def decode_webp(input: Tensor, mode: Mode = ImageReadMode.UNCHANGED) -> Tensor:
    """`decode_image` for WebP only."""
    return _decode("decode_webp", input, ("WEBP",), mode, False)


def decode_gif(input: Tensor) -> Tensor:
    """`decode_image` for GIF only."""
    return _decode("decode_gif", input, ("GIF",), ImageReadMode.RGB, False)


def _encode(op: str, image: Tensor, format: str, **options: int) -> Tensor:
    if image.dtype != novatorch.uint8 or image.ndim != 3 or len(image) not in (1, 3):
        raise RuntimeError(
            f"{op}: got {image.dtype} {list(image.shape)}; pass uint8 [1 or 3, height, width]"
        )
    file = BytesIO()
    to_pil_image(image).save(file, format, **options)
    return _as_tensor(file.getvalue()).to(image.device)


def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Any:
    """The bytes of a JPEG file, or a list of them for a list of images."""
    if not 1 <= quality <= 100:
        raise ValueError(f"encode_jpeg: got quality={quality}; pass 1 to 100")
    if isinstance(input, list):
        return [encode_jpeg(image, quality) for image in input]
    return _encode("encode_jpeg", input, "JPEG", quality=quality)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file."""
    if not 0 <= compression_level <= 9:
        raise ValueError(f"encode_png: got compression_level={compression_level}; pass 0 to 9")
    return _encode("encode_png", input, "PNG", compress_level=compression_level)


def write_jpeg(input: Tensor, filename: Location, quality: int = 75) -> None:
    """`encode_jpeg` to a file."""
    write_file(filename, encode_jpeg(input, quality))


def write_png(input: Tensor, filename: Location, compression_level: int = 6) -> None:
    """`encode_png` to a file."""
    write_file(filename, encode_png(input, compression_level))
