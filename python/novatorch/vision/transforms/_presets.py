"""What turns a Pillow image or a tensor into the input that published weights were evaluated on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from novatorch import Tensor

from . import functional
from ._resizing import BILINEAR, Interpolation
from .v2._transform import Transform

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _as_floats(img: Any) -> Tensor:
    pixels = img if isinstance(img, Tensor) else functional.pil_to_tensor(img)
    return functional.convert_image_dtype(pixels)


class ObjectDetection(Transform):
    """Scales to [0, 1]. A detector does the rest itself."""

    def forward(self, img: Any) -> Tensor:
        return _as_floats(img)


class SemanticSegmentation(Transform):
    """Resizes the shorter side, scales to [0, 1] and normalises."""

    def __init__(
        self,
        *,
        resize_size: int | None,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        interpolation: Interpolation = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.resize_size = None if resize_size is None else [resize_size]
        self.mean, self.std = list(mean), list(std)
        self.interpolation, self.antialias = interpolation, antialias

    def _framed(self, img: Any) -> Any:
        how: dict[str, Any] = {"interpolation": self.interpolation, "antialias": self.antialias}
        return functional.resize(img, self.resize_size, **how) if self.resize_size else img

    def forward(self, img: Any) -> Tensor:
        return functional.normalize(_as_floats(self._framed(img)), self.mean, self.std)


class ImageClassification(SemanticSegmentation):
    """The same, for a square from the middle."""

    def __init__(self, *, crop_size: int, resize_size: int = 256, **options: Any) -> None:
        super().__init__(resize_size=resize_size, **options)
        self.crop_size = [crop_size]

    def _framed(self, img: Any) -> Any:
        return functional.center_crop(super()._framed(img), self.crop_size)
