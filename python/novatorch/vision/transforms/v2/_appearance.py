"""Transforms that change at random how an image looks, and leave each thing in its place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor

from .._framing import height_and_width
from . import functional
from ._geometry import Bounds, random_window
from ._random import Range, as_range, draw, draw_below, draw_order, draw_within, noise
from ._transform import Params, Sometimes, Transform, is_image, query_chw, settings

_ADJUSTMENTS = "brightness", "contrast", "saturation", "hue"


def _factors(name: str, value: Range | None) -> tuple[float, float] | None:
    """None where nothing would change."""
    neutral = 0 if name == "hue" else 1
    least, greatest = as_range(name, value or 0, neutral)
    if name == "hue" and (least < -0.5 or greatest > 0.5):
        raise ValueError(f"ColorJitter: got hue={value}; it must stay from -0.5 to 0.5")
    return None if least == greatest == neutral else (max(least, 0) if neutral else least, greatest)


class _Adjusting(Transform):
    """Its parameter `steps` lists functions, each with its one argument."""

    def transform(self, inpt: Any, params: Params) -> Any:
        for name, argument in params["steps"]:
            inpt = self._call_kernel(getattr(functional, name), inpt, argument)
        return inpt


@settings
class ColorJitter(_Adjusting):
    """Adjusts four things, in a random order. Each is a range, or a reach from no change."""

    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _ADJUSTMENTS:
            setattr(self, name, _factors(name, getattr(self, name)))

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        """Draw the order of the four, and then a factor for each that is not None."""
        ranges = brightness, contrast, saturation, hue
        factors = (None if bounds is None else draw_within(bounds) for bounds in ranges)
        return novatorch.tensor(draw_order(4), device="cpu"), *factors

    def make_params(self, flat_inputs: list[Any]) -> Params:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        chosen = [i for i in order.tolist() if factors[i] is not None]
        return {"steps": [(f"adjust_{_ADJUSTMENTS[i]}", factors[i]) for i in chosen]}


@settings
class RandomPhotometricDistort(_Adjusting):
    """SSD's distortion: four adjustments and a shuffle of the channels, each with probability p."""

    brightness: Bounds = (0.875, 1.125)
    contrast: Bounds = (0.5, 1.5)
    saturation: Bounds = (0.5, 1.5)
    hue: Bounds = (-0.05, 0.05)
    p: float = 0.5

    def make_params(self, flat_inputs: list[Any]) -> Params:
        contrast_last = "brightness", "saturation", "hue", "contrast"
        names = _ADJUSTMENTS if draw_below(2) else contrast_last
        steps: list[Any] = [(f"adjust_{name}", draw_within(getattr(self, name))) for name in names]
        steps.append(("permute_channels", draw_order(query_chw(flat_inputs)[0])))
        return {"steps": [step for step in steps if draw(1)[0] < self.p]}


@settings
class RandomChannelPermutation(_Adjusting):
    """Shuffles the channels."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"steps": [("permute_channels", draw_order(query_chw(flat_inputs)[0]))]}


@settings
class JPEG(_Adjusting):
    """Compresses and decompresses a uint8 image, at a quality or one drawn from a range."""

    quality: int | Sequence[int]

    def make_params(self, flat_inputs: list[Any]) -> Params:
        least, greatest = height_and_width(self.quality)
        return {"steps": [("jpeg", least + draw_below(greatest - least + 1))]}


@settings
class RandomGrayscale(Sometimes):
    """With probability `p`, keeps only the luminance, in as many channels as before."""

    p: float = 0.1
    _transformed_types = (is_image,)

    def transform(self, inpt: Any, params: Params) -> Any:
        channels = functional.get_num_channels(inpt)
        return self._call_kernel(functional.rgb_to_grayscale, inpt, channels)


@settings
class RandomInvert(Sometimes):
    """`functional.invert`, with probability `p`."""

    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.invert, inpt)


@settings
class RandomAutocontrast(Sometimes):
    """`functional.autocontrast`, with probability `p`."""

    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.autocontrast, inpt)


@settings
class RandomEqualize(Sometimes):
    """`functional.equalize`, with probability `p`."""

    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.equalize, inpt)


@settings
class RandomPosterize(Sometimes):
    """`functional.posterize`, with probability `p`."""

    bits: int
    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.posterize, inpt, self.bits)


@settings
class RandomSolarize(Sometimes):
    """`functional.solarize`, with probability `p`."""

    threshold: float
    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.solarize, inpt, self.threshold)


@settings
class RandomAdjustSharpness(Sometimes):
    """`functional.adjust_sharpness`, with probability `p`."""

    sharpness_factor: float
    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.adjust_sharpness, inpt, self.sharpness_factor)


@settings
class GaussianBlur(Transform):
    """Blurs with a deviation that is drawn from the range `sigma`."""

    kernel_size: int | Sequence[int]
    sigma: Any = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kernel_size = height_and_width(self.kernel_size)
        is_range = isinstance(self.sigma, Sequence)
        self.sigma = as_range("sigma", self.sigma if is_range else (self.sigma, self.sigma))

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """Draw a deviation."""
        return draw_within((sigma_min, sigma_max))

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"sigma": self.get_params(*self.sigma)}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.gaussian_blur, inpt, self.kernel_size, **params)


@settings
class GaussianNoise(Transform):
    """Adds normal noise, on a scale where white is 1."""

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.gaussian_noise, inpt, self.mean, self.sigma, self.clip)


@settings
class RandomErasing(Sometimes):
    """With probability `p`, fills a window with `value`, or with noise if that is "random"."""

    p: float = 0.5
    scale: Bounds = (0.02, 0.33)
    ratio: Bounds = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False
    _transformed_types = (is_image,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f"RandomErasing: got value={self.value!r}; pass numbers or 'random'")

    @staticmethod
    def get_params(
        img: Any, scale: Bounds, ratio: Bounds, value: Range | None = None
    ) -> tuple[int, int, int, int, Tensor]:
        """Draw the arguments of `erase`. A value of None is noise."""
        channels, height, width = functional.get_dimensions(img)
        window = random_window(height, width, scale, (1 / ratio[1], 1 / ratio[0])) or (0, 0, 0, 0)
        device = img.device if isinstance(img, Tensor) else novatorch.device("cpu")
        if value is None:
            return *window, noise((channels, *window[2:]), device)
        return *window, novatorch.tensor(value, device=device).reshape(-1, 1, 1)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        query_chw(flat_inputs)
        value = None if isinstance(self.value, str) else self.value
        return {"patch": self.get_params(flat_inputs[0], self.scale, self.ratio, value)}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.erase, inpt, *params["patch"], self.inplace)
