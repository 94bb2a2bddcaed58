"""A data set that needs no files."""

from __future__ import annotations

from typing import Any

import numpy

from ..transforms.functional import to_pil_image
from .vision import Transform, VisionDataset


class FakeData(VisionDataset):
    """Pillow images of noise, with random labels. Index + random_offset seeds an item."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        generator = numpy.random.default_rng(range(self.size)[index] + self.random_offset)
        pixels = generator.integers(256, size=self.image_size, dtype=numpy.uint8)
        image = to_pil_image(pixels.transpose(1, 2, 0))
        return self._transform_each(image, int(generator.integers(self.num_classes)))

    def __len__(self) -> int:
        return self.size
