"""Transforms of Pillow images and of tensors [..., channels, height, width]."""

import sys as _sys

from novatorch._compat.paths import also_import_as as _also_import_as

from . import functional
from ._chance import RandomApply, RandomChoice
from .appearance import ColorJitter, GaussianBlur, RandomErasing, RandomGrayscale
from .functional import InterpolationMode
from .geometry import (
    CenterCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from .values import Compose, Grayscale, Lambda, Normalize, PILToTensor, ToPILImage, ToTensor

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
    "functional",
]

_also_import_as(_sys.modules[__name__], __name__, "transforms")
