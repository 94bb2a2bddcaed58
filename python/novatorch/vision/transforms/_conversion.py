"""Functions that convert an image: to and from tensors, to a dtype, and to normalised values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor

__all__ = [
    "convert_image_dtype",
    "normalize",
    "pil_to_tensor",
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
    """One number or one for each channel, shaped to broadcast against the image `like`."""
    constants = _constants(_numbers(values), like.dtype, like.device)
    return constants[:, 0] if like.ndim == 2 else constants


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


def brightest(dtype: Any) -> int:
    """The value of white."""
    return 1 if dtype.is_floating_point or dtype == novatorch.bool else novatorch.iinfo(dtype).max


def convert_image_dtype(image: Tensor, dtype: Any = novatorch.float32) -> Tensor:
    """Scales the values so that white stays white: 1 in floats, and else the greatest integer."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: got {type(image)}; pass a tensor")
    old, new = brightest(image.dtype), brightest(dtype)
    if image.dtype == dtype or old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        return (image.to(novatorch.promote_types(dtype, novatorch.float32)) * (1 / old)).to(dtype)
    if not image.is_floating_point():
        shift = new.bit_length() - old.bit_length()
        return (image.long() << shift if shift > 0 else image.long() >> -shift).to(dtype)
    if new > 2**31:
        raise RuntimeError(f"convert_image_dtype: floats cannot be scaled exactly to {dtype}")
    wide = image.double() if new > 255 or image.dtype == novatorch.float64 else image.float()
    return (wide * (new + 0.999)).to(dtype)


def through_floats(img: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `compute` to the planes [1, planes, height, width], and rounds back once.

    They are float32 or wider, also under autocast, since 16 bits cannot tell 257 pixels apart.
    """
    is_wide = img.dtype in (novatorch.float64, novatorch.int32, novatorch.int64)
    planes = (img.double() if is_wide else img.float()).reshape(1, -1, *img.shape[-2:])
    with novatorch.autocast(img.device.type, enabled=False):
        result = compute(planes)
    if not img.is_floating_point():
        result = result.round()
    if img.dtype == novatorch.uint8:
        result = result.clamp(0, 255)
    return result.to(img.dtype).reshape(*img.shape[:-2], *result.shape[-2:])


def through_tensor(img: Image.Image, change: Callable[[Tensor], Tensor]) -> Image.Image:
    """Applies a function of tensors to a Pillow image."""
    if img.mode == "P":
        raise ValueError("got an image whose values index a palette; convert it to RGB first")
    return to_pil_image(change(pil_to_tensor(img)), img.mode)
