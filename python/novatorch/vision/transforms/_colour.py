"""Functions that change an image's colours."""

from __future__ import annotations

from typing import Any

import numpy
from PIL import Image, ImageEnhance, ImageOps

import novatorch
from novatorch import Tensor

from ._conversion import brightest, convert_image_dtype, through_tensor
from ._framing import get_image_num_channels

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "autocontrast",
    "equalize",
    "invert",
    "posterize",
    "rgb_to_grayscale",
    "solarize",
    "to_grayscale",
]


def _channels(op: str, img: Tensor) -> int:
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise TypeError(f"{op}: got shape {list(img.shape)}; pass [..., 1 or 3, height, width]")
    return img.shape[-3]


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Luminance, by the weights of ITU-R 601, in one channel or three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: got {num_output_channels} channels; pass 1 or 3")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if _channels("rgb_to_grayscale", img) == 3:
        red, green, blue = img.split(1, dim=-3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return novatorch.cat([img] * num_output_channels, dim=-3)


to_grayscale = rgb_to_grayscale


def grayscale_to_rgb(img: Any) -> Any:
    """Repeats a single channel three times. An image with more stays as it is."""
    if isinstance(img, Image.Image):
        return img.convert("RGB")
    return img if get_image_num_channels(img) >= 3 else rgb_to_grayscale(img, 3)


def permute_channels(img: Any, permutation: list[int]) -> Any:
    """Channel i of the result is channel permutation[i] of the image."""
    if isinstance(img, Image.Image):
        return through_tensor(img, lambda pixels: permute_channels(pixels, permutation))
    if len(permutation) != get_image_num_channels(img):
        raise ValueError(f"permute_channels: got {permutation} for an image {list(img.shape)}")
    return img[..., permutation, :, :]


def blend(img: Tensor, other: Any, share: float) -> Tensor:
    """`share` of the image and the rest of `other`, kept between black and white."""
    return (share * img + (1.0 - share) * other).clamp(0, brightest(img.dtype)).to(img.dtype)


def check_factor(op: str, factor: float) -> None:
    if factor < 0:
        raise ValueError(f"{op}: got {factor}; pass 0 or more")


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image itself."""
    check_factor("adjust_brightness", brightness_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return blend(img, 0, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives an even grey, and 1 the image itself."""
    check_factor("adjust_contrast", contrast_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    grey = rgb_to_grayscale(img).to(novatorch.promote_types(img.dtype, novatorch.float32))
    return blend(img, grey.mean((-3, -2, -1), keepdim=True), contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives shades of grey, and 1 the image itself."""
    check_factor("adjust_saturation", saturation_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    if _channels("adjust_saturation", img) == 1:
        return img
    return blend(img, rgb_to_grayscale(img), saturation_factor)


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
        if _channels("adjust_hue", img) == 1:
            return img
        colours = img if img.dtype == novatorch.float64 else convert_image_dtype(img)
        return convert_image_dtype(_turn_hue(colours, hue_factor), img.dtype)
    if img.mode in ("1", "L", "I", "F"):
        return img
    pixels = numpy.array(img.convert("HSV"))
    pixels[..., 0] += int(hue_factor * 255) % 256
    turned = Image.frombytes("HSV", img.size, pixels.tobytes()).convert(img.mode)
    if img.mode == "RGBA":
        turned.putalpha(img.getchannel("A"))
    return turned


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """gain * value ** gamma, where white is 1."""
    check_factor("adjust_gamma", gamma)
    if isinstance(img, Image.Image):
        table = [min(int(255.999 * gain * (value / 255) ** gamma), 255) for value in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    values = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)


def invert(img: Any) -> Any:
    """The negative."""
    return ImageOps.invert(img) if isinstance(img, Image.Image) else brightest(img.dtype) - img


def solarize(img: Any, threshold: float) -> Any:
    """Inverts the values from `threshold` up."""
    if isinstance(img, Image.Image):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    if threshold > brightest(img.dtype):
        raise TypeError(f"solarize: got threshold {threshold}, which is above white in {img.dtype}")
    return invert(img).where(img >= threshold, img)


def posterize(img: Any, bits: int) -> Any:
    """Keeps only so many of each value's highest bits."""
    if not 0 <= bits <= 8:
        raise TypeError(f"posterize: got {bits} bits; pass 0 to 8")
    if isinstance(img, Image.Image):
        return ImageOps.posterize(img, bits)
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    white = brightest(img.dtype)
    return img & (white - (white >> bits))


def autocontrast(img: Any) -> Any:
    """Stretches each channel so that it reaches from black to white."""
    if isinstance(img, Image.Image):
        return ImageOps.autocontrast(img)
    values, white = img if img.is_floating_point() else img.float(), brightest(img.dtype)
    low = values.amin((-2, -1), keepdim=True)
    span = values.amax((-2, -1), keepdim=True) - low
    stretched = (values - low) * white / span.where(span > 0, 1.0)
    return stretched.where(span > 0, values).clamp(0, white).to(img.dtype)


def equalize(img: Any) -> Any:
    """Spreads each channel's values evenly over 256 levels, by the rule of Pillow."""
    if isinstance(img, Image.Image):
        return ImageOps.equalize(img)
    levels = convert_image_dtype(img, novatorch.uint8).flatten(-2).long()
    counts = levels.new_zeros((*levels.shape[:-1], 256))
    counts.scatter_add_(-1, levels, novatorch.ones_like(levels))
    step = (levels.shape[-1] - counts.gather(-1, levels.amax(-1, keepdim=True))) // 255
    table = ((counts.cumsum(-1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    spread = table.gather(-1, levels).where(step > 0, levels)
    return convert_image_dtype(spread.to(novatorch.uint8).reshape(img.shape), img.dtype)
