"""Functions that convert an image: to and from tensors, to grey, and to normalised values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor

__all__ = [
    "normalize",
    "pil_to_tensor",
    "rgb_to_grayscale",
    "scale_bytes",
    "to_pil_image",
    "to_tensor",
]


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
