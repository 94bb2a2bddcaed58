"""Functions that change an image's colours or blur it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image, ImageEnhance

import novatorch
from novatorch import Tensor, nn

from ._conversion import pil_to_tensor, rgb_to_grayscale, scale_bytes, to_pil_image
from ._framing import Size, height_and_width

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "gaussian_blur",
]


def _enhanced(op: str, img: Any, factor: float, enhancer: Any) -> Any:
    """Moves the image away from its dullest form, which a factor of 0 gives."""
    if factor < 0:
        raise ValueError(f"{op}: got a factor of {factor}; pass 0 or more")
    if not isinstance(img, Tensor):
        return enhancer(img).enhance(factor)
    dull: Any = 0 if enhancer is ImageEnhance.Brightness else rgb_to_grayscale(img).float()
    if enhancer is ImageEnhance.Contrast:
        dull = dull.mean((-3, -2, -1), keepdim=True)
    brightest = 1 if img.is_floating_point() else 255
    return (factor * img + (1.0 - factor) * dull).clamp(0, brightest).to(img.dtype)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image itself."""
    return _enhanced("adjust_brightness", img, brightness_factor, ImageEnhance.Brightness)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives an even grey, and 1 the image itself."""
    return _enhanced("adjust_contrast", img, contrast_factor, ImageEnhance.Contrast)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives shades of grey, and 1 the image itself."""
    return _enhanced("adjust_saturation", img, saturation_factor, ImageEnhance.Color)


def _turn_hue(colours: Tensor, turn: float) -> Tensor:
    red, green, blue = colours.split(1, -3)
    value = colours.amax(-3, keepdim=True)
    chroma = value - colours.amin(-3, keepdim=True)
    span = chroma.where(chroma > 0, 1.0)
    otherwise = ((blue - red) / span + 2).where(value == green, (red - green) / span + 4)
    sixths = ((green - blue) / span).where(value == red, otherwise) + 6 * turn
    phases = (sixths + colours.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return value - chroma * novatorch.minimum(phases, 4 - phases).clamp(0, 1)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns each colour by this share of the colour wheel, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: got {hue_factor}; pass a share from -0.5 to 0.5")
    if isinstance(img, Tensor):
        if img.size(-3) == 1:
            return img
        turned = _turn_hue(scale_bytes(img), hue_factor)
        return turned if img.is_floating_point() else (turned * 255.999).to(img.dtype)
    if img.mode in ("1", "L", "I", "F"):
        return img
    pixels = numpy.array(img.convert("HSV"))
    pixels[..., 0] += int(hue_factor * 255) % 256
    return Image.frombytes("HSV", img.size, pixels.tobytes()).convert(img.mode)


def _bell(taps: int, sigma: float, like: Tensor) -> Tensor:
    steps = novatorch.arange(taps, dtype=like.dtype, device=like.device) - taps // 2
    return (-0.5 * (steps / sigma).square()).softmax(0)


def gaussian_blur(img: Any, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Any:
    """Pairs of sizes and of deviations are (across, down). The borders are reflected."""
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    across, down = sides = height_and_width(kernel_size)
    sigmas = (
        [0.15 * side + 0.35 for side in sides] if sigma is None else numpy.ravel(sigma).tolist()
    )
    if across % 2 == 0 or down % 2 == 0 or min(sigmas) <= 0:
        raise ValueError(
            f"gaussian_blur: got size {kernel_size} and sigma {sigma}; pass odd sizes, sigma > 0"
        )
    planes = (img if img.is_floating_point() else img.float()).reshape(-1, 1, *img.shape[-2:])
    kernel = _bell(down, sigmas[-1], planes).outer(_bell(across, sigmas[0], planes))
    planes = nn.functional.pad(planes, [across // 2] * 2 + [down // 2] * 2, "reflect")
    blurred = nn.functional.conv2d(planes, kernel[None, None]).reshape(img.shape)
    return (blurred if img.is_floating_point() else blurred.round()).to(img.dtype)
