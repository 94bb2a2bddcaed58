"""The transforms as functions, for Pillow images, tensors and `tv_tensors`, whose class they keep.

Each `name_image` and `name_video` is the function `name`.
"""

# mypy: implicit-reexport
# ruff: noqa: F401
from __future__ import annotations

from functools import partial
from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor

from ... import tv_tensors
from .. import _colour
from .. import functional as _v1
from .._conversion import through_tensor
from .._coordinates import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    sanitize_bounding_boxes,
    sanitize_keypoints,
)
from ..functional import (
    InterpolationMode,
    convert_image_dtype,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from ._dispatch import EVERYTHING, TENSORS, dispatching, is_pure_tensor, register_kernel
from ._random import noise

get_num_channels = get_image_num_channels

horizontal_flip = hflip = dispatching(_v1.hflip, EVERYTHING)
vertical_flip = vflip = dispatching(_v1.vflip, EVERYTHING)
crop = dispatching(_v1.crop, EVERYTHING)
center_crop = dispatching(_v1.center_crop, EVERYTHING)
pad = dispatching(_v1.pad, EVERYTHING)
affine = dispatching(_v1.affine, EVERYTHING)
rotate = dispatching(_v1.rotate, EVERYTHING)
perspective = dispatching(_v1.perspective, EVERYTHING)
elastic = elastic_transform = dispatching(_v1.elastic_transform, EVERYTHING)
# Here bytes go to `interpolate` as they are, which on the CPU is faster and rounds twice.
resize = dispatching(_v1.resize, EVERYTHING, _in_bytes=True)
resized_crop = dispatching(_v1.resized_crop, EVERYTHING, _in_bytes=True)

five_crop = dispatching(_v1.five_crop)
ten_crop = dispatching(_v1.ten_crop)
adjust_brightness = dispatching(_v1.adjust_brightness)
adjust_contrast = dispatching(_v1.adjust_contrast)
adjust_gamma = dispatching(_v1.adjust_gamma)
adjust_hue = dispatching(_v1.adjust_hue)
adjust_saturation = dispatching(_v1.adjust_saturation)
adjust_sharpness = dispatching(_v1.adjust_sharpness)
autocontrast = dispatching(_v1.autocontrast)
equalize = dispatching(_v1.equalize)
erase = dispatching(_v1.erase)
gaussian_blur = dispatching(_v1.gaussian_blur)
grayscale_to_rgb = dispatching(_colour.grayscale_to_rgb)
invert = dispatching(_v1.invert)
normalize = dispatching(_v1.normalize)
permute_channels = dispatching(_colour.permute_channels)
posterize = dispatching(_v1.posterize)
rgb_to_grayscale = to_grayscale = dispatching(_v1.rgb_to_grayscale)
solarize = dispatching(_v1.solarize)


def get_size(inpt: Any) -> list[int]:
    """Height and width. Those of boxes and key points are their canvas's."""
    return get_image_size(inpt)[::-1]


def get_num_frames(inpt: Tensor) -> int:
    """Of a video [..., frames, channels, height, width]."""
    return inpt.shape[-4]


def to_image(inpt: Any) -> tv_tensors.Image:
    """From a tensor, a Pillow image or an array with channels last. The values stay as they are."""
    return tv_tensors.Image(inpt if isinstance(inpt, Tensor) else pil_to_tensor(inpt))


@partial(dispatching, kinds=TENSORS)
def to_dtype(inpt: Tensor, dtype: Any = novatorch.float32, scale: bool = False) -> Tensor:
    """With `scale`, an image's white stays white. Masks and coordinates are never scaled."""
    return convert_image_dtype(inpt, dtype) if scale and is_pure_tensor(inpt) else inpt.to(dtype)


@dispatching
def gaussian_noise(inpt: Any, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Tensor:
    """Adds normal noise, on a scale where white is 1, to floats or bytes."""
    is_bytes = isinstance(inpt, Tensor) and inpt.dtype == novatorch.uint8
    if sigma < 0 or not (is_bytes or (isinstance(inpt, Tensor) and inpt.is_floating_point())):
        raise ValueError("gaussian_noise: pass a float or uint8 tensor, and a sigma of 0 or more")
    white = 255 if is_bytes else 1
    change = (mean + sigma * noise(inpt.shape, inpt.device)) * white
    noisy: Tensor = inpt + change.to(novatorch.int32 if is_bytes else inpt.dtype)
    return (noisy.clamp(0, white) if clip else noisy).to(inpt.dtype)


@dispatching
def jpeg(image: Any, quality: int) -> Any:
    """What a uint8 image becomes in a JPEG file."""
    from ...io import decode_jpeg, encode_jpeg

    if isinstance(image, Image.Image):
        return through_tensor(image, lambda pixels: jpeg(pixels, quality))
    files = encode_jpeg(list(image.reshape(-1, *image.shape[-3:])), quality)
    return novatorch.stack(decode_jpeg(files, device=image.device)).reshape(image.shape)


@partial(dispatching, kinds=(Tensor, tv_tensors.Video))
def uniform_temporal_subsample(inpt: Tensor, num_samples: int) -> Tensor:
    """So many frames of a video, evenly spaced from the first to the last."""
    frames = numpy.linspace(0, get_num_frames(inpt) - 1, num_samples).astype(int)
    return inpt[..., frames.tolist(), :, :, :]


def __getattr__(name: str) -> Any:
    function, _, kind = name.rpartition("_")
    if kind in ("image", "video") and callable(globals().get(function)):
        return globals()[function]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
