"""Transforms of one Pillow image or tensor [..., channels, height, width]. `v2` takes samples."""

# mypy: implicit-reexport
# ruff: noqa: F401
import sys as _sys

from novatorch._compat.paths import also_import_as as _also_import_as

from . import functional, v2
from ._one_image import Compose
from ._one_image import for_one_image as _for_one_image
from .functional import InterpolationMode
from .v2 import AutoAugmentPolicy, RandomApply, RandomChoice, RandomOrder

AugMix = _for_one_image(v2.AugMix)
AutoAugment = _for_one_image(v2.AutoAugment)
CenterCrop = _for_one_image(v2.CenterCrop)
ColorJitter = _for_one_image(v2.ColorJitter)
ConvertImageDtype = _for_one_image(v2.ConvertImageDtype)
ElasticTransform = _for_one_image(v2.ElasticTransform)
FiveCrop = _for_one_image(v2.FiveCrop)
GaussianBlur = _for_one_image(v2.GaussianBlur)
Grayscale = _for_one_image(v2.Grayscale)
Lambda = _for_one_image(v2.Lambda)
LinearTransformation = _for_one_image(v2.LinearTransformation)
Normalize = _for_one_image(v2.Normalize)
PILToTensor = _for_one_image(v2.PILToTensor)
Pad = _for_one_image(v2.Pad)
RandAugment = _for_one_image(v2.RandAugment)
RandomAdjustSharpness = _for_one_image(v2.RandomAdjustSharpness)
RandomAffine = _for_one_image(v2.RandomAffine)
RandomAutocontrast = _for_one_image(v2.RandomAutocontrast)
RandomCrop = _for_one_image(v2.RandomCrop)
RandomEqualize = _for_one_image(v2.RandomEqualize)
RandomErasing = _for_one_image(v2.RandomErasing)
RandomGrayscale = _for_one_image(v2.RandomGrayscale)
RandomHorizontalFlip = _for_one_image(v2.RandomHorizontalFlip)
RandomInvert = _for_one_image(v2.RandomInvert)
RandomPerspective = _for_one_image(v2.RandomPerspective)
RandomPosterize = _for_one_image(v2.RandomPosterize)
RandomResizedCrop = _for_one_image(v2.RandomResizedCrop)
RandomRotation = _for_one_image(v2.RandomRotation)
RandomSolarize = _for_one_image(v2.RandomSolarize)
RandomVerticalFlip = _for_one_image(v2.RandomVerticalFlip)
Resize = _for_one_image(v2.Resize)
TenCrop = _for_one_image(v2.TenCrop)
ToPILImage = _for_one_image(v2.ToPILImage)
ToTensor = _for_one_image(v2.ToTensor)
TrivialAugmentWide = _for_one_image(v2.TrivialAugmentWide)

_also_import_as(_sys.modules[__name__], __name__, "transforms", "autoaugment")
