"""Transforms that convert an image, or change its values in a fixed way."""

from __future__ import annotations

from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor

from ... import tv_tensors
from . import functional
from ._dispatch import is_pure_tensor
from ._transform import Params, Transform, is_image, settings


@settings
class ToTensor(Transform):
    """A Pillow image or an array of bytes becomes floats in [0, 1], channels first."""

    _transformed_types = Image.Image, numpy.ndarray

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.to_tensor(inpt)


@settings
class PILToTensor(Transform):
    """A Pillow image becomes a tensor of the same values, channels first."""

    _transformed_types = (Image.Image,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.pil_to_tensor(inpt)


@settings
class ToImage(Transform):
    """A tensor, a Pillow image or an array becomes a `tv_tensors.Image` of the same values."""

    _transformed_types = is_pure_tensor, Image.Image, numpy.ndarray

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.to_image(inpt)


@settings
class ToPILImage(Transform):
    """A tensor or an array becomes a Pillow image."""

    mode: str | None = None
    _transformed_types = is_pure_tensor, tv_tensors.Image, numpy.ndarray

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.to_pil_image(inpt, self.mode)


@settings
class ToPureTensor(Transform):
    """Each of `tv_tensors` becomes a plain tensor."""

    _transformed_types = (tv_tensors.TVTensor,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt.as_subclass(Tensor)


@settings
class ToDtype(Transform):
    """Converts images to a dtype, or each class by a dict. With `scale`, white stays white.

    In a dict, "others" serves the classes that are not named, and None changes nothing.
    """

    dtype: Any
    scale: bool = False
    _transformed_types = (Tensor,)

    def transform(self, inpt: Any, params: Params) -> Any:
        if not isinstance(self.dtype, dict):
            dtype = self.dtype if is_image(inpt) else None
        elif type(inpt) in self.dtype or "others" in self.dtype:
            dtype = self.dtype.get(type(inpt), self.dtype.get("others"))
        else:
            raise ValueError(f"ToDtype: has no dtype for {type(inpt)}; add it, or 'others': None")
        return self._call_kernel(functional.to_dtype, inpt, dtype, self.scale) if dtype else inpt


class ConvertImageDtype(ToDtype):
    """`ToDtype` with scaling."""

    def __init__(self, dtype: Any = novatorch.float32) -> None:
        super().__init__(dtype, scale=True)


@settings
class Normalize(Transform):
    """Subtracts each channel's mean and divides by its standard deviation."""

    mean: Any
    std: Any
    inplace: bool = False

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.normalize, inpt, self.mean, self.std, self.inplace)


@settings
class LinearTransformation(Transform):
    """Flattens an image, subtracts a vector and multiplies by a square matrix, as to whiten it."""

    transformation_matrix: Tensor
    mean_vector: Tensor
    _transformed_types = (is_image,)
    _refused_types = (Image.Image,)

    def transform(self, inpt: Any, params: Params) -> Any:
        centred = inpt.flatten(-3) - self.mean_vector
        result = (centred @ self.transformation_matrix.to(centred.dtype)).reshape(inpt.shape)
        return result if is_pure_tensor(inpt) else tv_tensors.wrap(result, like=inpt)


@settings
class Grayscale(Transform):
    """Keeps only the luminance, in one channel or three."""

    num_output_channels: int = 1

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.rgb_to_grayscale, inpt, self.num_output_channels)


@settings
class RGB(Transform):
    """Gives a grey image three channels."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.grayscale_to_rgb, inpt)


@settings
class UniformTemporalSubsample(Transform):
    """Keeps so many frames of a video, evenly spaced."""

    num_samples: int

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.uniform_temporal_subsample, inpt, self.num_samples)
