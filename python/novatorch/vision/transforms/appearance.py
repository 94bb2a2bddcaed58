"""Transforms that change at random how an image looks, and leave each thing in its place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.utils.data._worker_info import this_thread

from . import functional
from ._chance import Range, Sometimes, as_range, draw, draw_within
from ._conversion import for_each_channel
from ._framing import height_and_width
from .geometry import random_window
from .values import Transform


def _factors(name: str, value: Range) -> tuple[float, float] | None:
    least, greatest = as_range(name, value, 1)
    return None if least == greatest == 1 else (max(least, 0), greatest)


class ColorJitter(Transform):
    """Adjusts four things, in a random order. Each is a range, or a reach from no change."""

    def __init__(
        self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0
    ) -> None:
        super().__init__()
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        turns = as_range("hue", hue)
        if turns[0] < -0.5 or turns[1] > 0.5:
            raise ValueError(f"ColorJitter: got hue={hue}; it must stay from -0.5 to 0.5")
        self.hue = turns if any(turns) else None

    def forward(self, img: Any) -> Any:
        names = "brightness", "contrast", "saturation", "hue"
        for _, name in sorted(zip(draw(len(names)), names, strict=True)):
            if bounds := getattr(self, name):
                img = getattr(functional, f"adjust_{name}")(img, draw_within(bounds))
        return img


class RandomGrayscale(Sometimes):
    """With probability `p`, keeps only the luminance, in as many channels as before."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, img: Any) -> Any:
        return functional.rgb_to_grayscale(img, functional.get_dimensions(img)[0])


class GaussianBlur(Transform):
    """Blurs with a deviation that is drawn from the range `sigma`."""

    def __init__(self, kernel_size: int | Sequence[int], sigma: Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = height_and_width(kernel_size)
        self.sigma = as_range("sigma", sigma if isinstance(sigma, Sequence) else (sigma, sigma))

    def forward(self, img: Any) -> Any:
        return functional.gaussian_blur(img, self.kernel_size, draw_within(self.sigma))


class RandomErasing(Sometimes):
    """With probability `p`, fills a window of a tensor with `value`, or noise if it is "random"."""

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        self.scale, self.ratio, self.value, self.inplace = scale, ratio, value, inplace

    def forward(self, img: Any) -> Any:
        if not isinstance(img, Tensor):
            raise TypeError(f"RandomErasing: got {type(img)}; put it after ToTensor")
        return super().forward(img)

    def _change(self, img: Tensor) -> Tensor:
        width, height = functional.get_image_size(img)
        place = random_window(height, width, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]))
        if place is None:
            return img
        top, left, rows, columns = place
        img = img if self.inplace else img.clone()
        window = img[..., top : top + rows, left : left + columns]
        if self.value == "random":
            window.copy_(novatorch.randn(window.shape[-3:], generator=this_thread.generator))
        else:
            window.copy_(for_each_channel(self.value, img))
        return img
