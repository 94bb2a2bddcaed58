"""Functions that blur, sharpen or blot out an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image, ImageEnhance

import novatorch
from novatorch import Tensor, nn

from ._colour import blend, check_factor
from ._conversion import through_floats, through_tensor
from ._framing import Size, height_and_width

__all__ = ["adjust_sharpness", "erase", "gaussian_blur"]


def _bell(taps: int, sigma: float, like: Tensor) -> Tensor:
    steps = novatorch.arange(taps, dtype=like.dtype, device=like.device) - taps // 2
    return (-0.5 * (steps / sigma).square()).softmax(0)


def gaussian_blur(img: Any, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Any:
    """Pairs of sizes and of deviations are (across, down). The borders are reflected."""
    if isinstance(img, Image.Image):
        return through_tensor(img, lambda pixels: gaussian_blur(pixels, kernel_size, sigma))
    across, down = sides = height_and_width(kernel_size)
    sigmas = (
        [0.15 * side + 0.35 for side in sides] if sigma is None else numpy.ravel(sigma).tolist()
    )
    if across % 2 == 0 or down % 2 == 0 or min(sigmas) <= 0:
        raise ValueError(
            f"gaussian_blur: got size {kernel_size} and sigma {sigma}; pass odd sizes, sigma > 0"
        )

    def blur(planes: Tensor) -> Tensor:
        x = nn.functional.pad(
            planes.transpose(0, 1), [across // 2] * 2 + [down // 2] * 2, "reflect"
        )
        x = nn.functional.conv2d(x, _bell(across, sigmas[0], x).view(1, 1, 1, -1))
        return nn.functional.conv2d(x, _bell(down, sigmas[-1], x).view(1, 1, -1, 1))

    return through_floats(img, blur) if img.numel() else img


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """0 gives a smoothed image, 1 the image itself, and 2 a sharper one. The border stays."""
    check_factor("adjust_sharpness", sharpness_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) <= 2 or img.numel() == 0:
        return img

    def smooth(planes: Tensor) -> Tensor:
        """Pillow's filter: a pixel counts five times, and each of its eight neighbours once."""
        return (9 * nn.functional.avg_pool2d(planes, 3, 1) + 4 * planes[..., 1:-1, 1:-1]) / 13

    result = img.clone()
    inner = blend(img[..., 1:-1, 1:-1], through_floats(img, smooth), sharpness_factor)
    result[..., 1:-1, 1:-1] = inner
    return result


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Sets the window of h x w pixels, from row i and column j, to `v`."""
    if isinstance(img, Image.Image):
        return through_tensor(img, lambda pixels: erase(pixels, i, j, h, w, v, True))
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img
