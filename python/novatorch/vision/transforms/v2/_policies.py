"""Augmentations that draw from one stock of operations, each at a level of strength."""

from __future__ import annotations

import enum
import math
from typing import Any

from PIL import Image

import novatorch

from ...tv_tensors import TVTensor, Video, wrap
from .._conversion import brightest, through_tensor
from .._resizing import BILINEAR, NEAREST, Interpolation
from . import functional
from ._dispatch import ANNOTATIONS
from ._random import draw, draw_below, draw_shares
from ._transform import Params, Transform, fill_for, is_image, query_size, settings

# What Cubuk et al. (2019) found: pairs of operations, each with its probability and its level.
_POLICIES = {
    "imagenet": """
        Posterize:0.4:8 Rotate:0.6:9, Solarize:0.6:5 AutoContrast:0.6, Equalize:0.8 Equalize:0.6,
        Posterize:0.6:7 Posterize:0.6:6, Equalize:0.4 Solarize:0.2:4, Equalize:0.4 Rotate:0.8:8,
        Solarize:0.6:3 Equalize:0.6, Posterize:0.8:5 Equalize:1, Rotate:0.2:3 Solarize:0.6:8,
        Equalize:0.6 Posterize:0.4:6, Rotate:0.8:8 Color:0.4:0, Rotate:0.4:9 Equalize:0.6,
        Equalize:0 Equalize:0.8, Invert:0.6 Equalize:1, Color:0.6:4 Contrast:1:8,
        Rotate:0.8:8 Color:1:2, Color:0.8:8 Solarize:0.8:7, Sharpness:0.4:7 Invert:0.6,
        ShearX:0.6:5 Equalize:1, Color:0.4:0 Equalize:0.6, Equalize:0.4 Solarize:0.2:4,
        Solarize:0.6:5 AutoContrast:0.6, Invert:0.6 Equalize:1, Color:0.6:4 Contrast:1:8,
        Equalize:0.8 Equalize:0.6
    """,
    "cifar10": """
        Invert:0.1 Contrast:0.2:6, Rotate:0.7:2 TranslateX:0.3:9, Sharpness:0.8:1 Sharpness:0.9:3,
        ShearY:0.5:8 TranslateY:0.7:9, AutoContrast:0.5 Equalize:0.9, ShearY:0.2:7 Posterize:0.3:7,
        Color:0.4:3 Brightness:0.6:7, Sharpness:0.3:9 Brightness:0.7:9, Equalize:0.6 Equalize:0.5,
        Contrast:0.6:7 Sharpness:0.6:5, Color:0.7:7 TranslateX:0.5:8, Equalize:0.3 AutoContrast:0.4,
        TranslateY:0.4:3 Sharpness:0.2:6, Brightness:0.9:6 Color:0.2:8, Solarize:0.5:2 Invert:0,
        Equalize:0.2 AutoContrast:0.6, Equalize:0.2 Equalize:0.6, Color:0.9:9 Equalize:0.6,
        AutoContrast:0.8 Solarize:0.2:8, Brightness:0.1:3 Color:0.7:0,
        Solarize:0.4:5 AutoContrast:0.9, TranslateY:0.9:9 TranslateY:0.7:9,
        AutoContrast:0.9 Solarize:0.8:3, Equalize:0.8 Invert:0.1, TranslateY:0.7:9 AutoContrast:0.9
    """,
    "svhn": """
        ShearX:0.9:4 Invert:0.2, ShearY:0.9:8 Invert:0.7, Equalize:0.6 Solarize:0.6:6,
        Invert:0.9 Equalize:0.6, Equalize:0.6 Rotate:0.9:3, ShearX:0.9:4 AutoContrast:0.8,
        ShearY:0.9:8 Invert:0.4, ShearY:0.9:5 Solarize:0.2:6, Invert:0.9 AutoContrast:0.8,
        Equalize:0.6 Rotate:0.9:3, ShearX:0.9:4 Solarize:0.3:3, ShearY:0.8:8 Invert:0.7,
        Equalize:0.9 TranslateY:0.6:6, Invert:0.9 Equalize:0.6, Contrast:0.3:3 Rotate:0.8:4,
        Invert:0.8 TranslateY:0:2, ShearY:0.7:6 Solarize:0.4:8, Invert:0.6 Rotate:0.8:4,
        ShearY:0.3:7 TranslateX:0.9:3, ShearX:0.1:6 Invert:0.6, Solarize:0.7:2 TranslateY:0.6:7,
        ShearY:0.8:4 Invert:0.8, ShearX:0.7:9 TranslateY:0.8:3, ShearY:0.8:5 AutoContrast:0.7,
        ShearX:0.7:2 Invert:0.1
    """,
}
_ENHANCING = {
    "Brightness": functional.adjust_brightness,
    "Color": functional.adjust_saturation,
    "Contrast": functional.adjust_contrast,
    "Sharpness": functional.adjust_sharpness,
}
_FIXED = {
    "AutoContrast": functional.autocontrast,
    "Equalize": functional.equalize,
    "Invert": functional.invert,
}
_MOVING = "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"
_GENTLE = *_MOVING, "Posterize", "Solarize", "AutoContrast", "Equalize"
_USUAL = "Identity", *_GENTLE, *_ENHANCING

Step = tuple[str, float]  # an operation, and its signed magnitude


class AutoAugmentPolicy(enum.Enum):
    """The data set that a policy was learned on."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


def _any_of(choices: Any) -> Any:
    return choices[draw_below(len(choices))]


class _Augmenting(Transform):
    """Its parameter `steps` lists what to do. The class attributes are the greatest magnitudes."""

    interpolation: Interpolation
    fill: Any
    _transformed_types = (is_image,)
    _refused_types = ANNOTATIONS
    _shear, _degrees, _enhancement, _bits = 0.3, 30.0, 0.9, (8, 4)

    def _shift(self, side: int) -> float:
        return 150 / 331 * side

    def _step(self, name: str, level: int, levels: int, size: tuple[int, int]) -> Step:
        strength = level / (levels - 1)
        if name == "Posterize":
            return name, round(self._bits[0] + strength * (self._bits[1] - self._bits[0]))
        if name == "Solarize":
            return name, 1 - strength
        greatest = {
            "ShearX": self._shear,
            "ShearY": self._shear,
            "TranslateX": self._shift(size[1]),
            "TranslateY": self._shift(size[0]),
            "Rotate": self._degrees,
        }.get(name, self._enhancement)
        return name, _any_of((-1, 1)) * strength * greatest

    def _perform(self, image: Any, name: str, magnitude: float) -> Any:
        how = {"interpolation": self.interpolation, "fill": fill_for(self.fill, image)}
        axes = int(name[-1] == "X"), int(name[-1] == "Y")
        if name.startswith("Shear"):
            shear = [math.degrees(math.atan(magnitude)) * axis for axis in axes]
            return functional.affine(image, 0, [0, 0], 1, shear, center=[0, 0], **how)
        if name.startswith("Translate"):
            return functional.affine(image, 0, [int(magnitude) * x for x in axes], 1, 0, **how)
        if name == "Rotate":
            return functional.rotate(image, magnitude, **how)
        if name == "Posterize":
            return functional.posterize(image, magnitude)
        if name == "Solarize":
            white = 255 if isinstance(image, Image.Image) else brightest(image.dtype)
            return functional.solarize(image, white * magnitude)
        if name in _ENHANCING:
            return _ENHANCING[name](image, 1 + magnitude)
        return image if name == "Identity" else _FIXED[name](image)

    def transform(self, inpt: Any, params: Params) -> Any:
        for step in params["steps"]:
            inpt = self._perform(inpt, *step)
        return inpt


@settings
class AutoAugment(_Augmenting):
    """One pair of operations from a learned policy (Cubuk et al., 2019)."""

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: Interpolation = NEAREST
    fill: Any = None

    def make_params(self, flat_inputs: list[Any]) -> Params:
        pair = _any_of(_POLICIES[AutoAugmentPolicy(self.policy).value].split(","))
        size, steps = query_size(flat_inputs), list[Step]()
        for name, probability, *level in (entry.split(":") for entry in pair.split()):
            if draw(1)[0] < float(probability):
                steps.append(self._step(name, int(*level), 10, size))
        return {"steps": steps}


@settings
class RandAugment(_Augmenting):
    """`num_ops` random operations, all at one level (Cubuk et al., 2020)."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = NEAREST
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.magnitude < self.num_magnitude_bins:
            raise ValueError(
                f"RandAugment: got magnitude={self.magnitude}; pass less than num_magnitude_bins"
            )

    def make_params(self, flat_inputs: list[Any]) -> Params:
        level = self.magnitude, self.num_magnitude_bins, query_size(flat_inputs)
        return {"steps": [self._step(_any_of(_USUAL), *level) for _ in range(self.num_ops)]}


@settings
class TrivialAugmentWide(_Augmenting):
    """One random operation at a random level, from wide ranges (Mueller and Hutter, 2021)."""

    num_magnitude_bins: int = 31
    interpolation: Interpolation = NEAREST
    fill: Any = None
    _shear, _degrees, _enhancement, _bits = 0.99, 135.0, 0.99, (8, 2)

    def _shift(self, side: int) -> float:
        return 32

    def make_params(self, flat_inputs: list[Any]) -> Params:
        levels, size = self.num_magnitude_bins, query_size(flat_inputs)
        return {"steps": [self._step(_any_of(_USUAL), draw_below(levels), levels, size)]}


@settings
class AugMix(_Augmenting):
    """Blends the image with `mixture_width` chains of operations on it (Hendrycks et al., 2020)."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Interpolation = BILINEAR
    fill: Any = None
    _bits = 4, 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.severity <= 10:
            raise ValueError(f"AugMix: got severity={self.severity}; pass 1 to 10")

    def _shift(self, side: int) -> float:
        return side / 3

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size, names = query_size(flat_inputs), (*_GENTLE, *(_ENHANCING if self.all_ops else ()))

        def chain() -> list[Step]:
            depth = self.chain_depth if self.chain_depth > 0 else 1 + draw_below(3)
            return [
                self._step(_any_of(names), draw_below(self.severity), 10, size)
                for _ in range(depth)
            ]

        return {"chains": [chain() for _ in range(self.mixture_width)]}

    def transform(self, inpt: Any, params: Params) -> Any:
        if isinstance(inpt, Image.Image):
            return through_tensor(inpt, lambda pixels: self.transform(pixels, params))
        own_dims = 4 if isinstance(inpt, Video) else 3
        count = len(inpt) if inpt.ndim > own_dims else 1
        kept = draw_shares(self.alpha, 2, count)[:, :1]
        shares = [*kept.T, *(draw_shares(self.alpha, self.mixture_width, count) * (1 - kept)).T]
        mixed: Any = 0
        chains: list[list[Step]] = [[], *params["chains"]]
        for share, steps in zip(shares, chains, strict=True):
            weight = novatorch.tensor(share, dtype=novatorch.float32, device=inpt.device)
            changed = super().transform(inpt, {"steps": steps})
            mixed = mixed + weight.view(-1, *[1] * (inpt.ndim - 1)) * changed
        mixed = (mixed if inpt.is_floating_point() else mixed.round()).to(inpt.dtype)
        return wrap(mixed, like=inpt) if isinstance(inpt, TVTensor) else mixed
