"""Data sets in memory. An item is a float32 image in [0, 1], channels first, and its label."""

from __future__ import annotations

from collections.abc import Sequence

import novatorch
from novatorch import Tensor
from novatorch.utils.data import Dataset
from novatorch.utils.data._in_memory import InMemory
from novatorch.utils.data.sampler import checked_count

from . import _cifar, _mnist
from ._files import Location


def _to_unit_range(images: Tensor) -> Tensor:
    return images.float() / 255 if images.dtype == novatorch.uint8 else images.clone()


def _finish(columns: list[Tensor]) -> list[Tensor]:
    return [_to_unit_range(columns[0]), columns[1]]


class _LabelledImages(Dataset[tuple[Tensor, int]]):
    images: Tensor  # [count, channels, height, width]
    labels: Tensor  # [count], int64

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return _to_unit_range(self.images[index]), int(self.labels[index])

    def __len__(self) -> int:
        return len(self.labels)

    def _in_memory(self) -> InMemory:
        return InMemory((self.images, self.labels), _finish)


class MNISTDataset(_LabelledImages):
    """Handwritten digits, 1 x 28 x 28, from the IDX files in or below `root`."""

    classes = _mnist.DIGITS.classes
    mirrors = _mnist.DIGITS.mirrors
    resources = _mnist.DIGITS.resources

    def __init__(self, root: Location, train: bool = True, download: bool = False) -> None:
        edition = _mnist.DIGITS._replace(mirrors=self.mirrors, resources=self.resources)
        images, labels = _mnist.load(edition, root, train, download)
        self.images = novatorch.from_numpy(images).unsqueeze(1)
        self.labels = novatorch.from_numpy(labels)


class CIFAR10Dataset(_LabelledImages):
    """Photographs in ten classes, 3 x 32 x 32, from batches or an archive in or below `root`."""

    classes = _cifar.CLASSES
    url = _cifar.URL
    tgz_md5 = _cifar.MD5

    def __init__(self, root: Location, train: bool = True, download: bool = False) -> None:
        images, labels = _cifar.load(root, train, (self.url, self.tgz_md5) if download else None)
        self.images = novatorch.from_numpy(images)
        self.labels = novatorch.from_numpy(labels)


class RandomDataset(_LabelledImages):
    """Uniform noise with random labels, for trying a model out. `seed` decides its values."""

    def __init__(
        self,
        num_samples: int = 1000,
        shape: Sequence[int] = (1, 28, 28),
        num_classes: int = 10,
        seed: int = 0,
    ) -> None:
        count = checked_count("RandomDataset", "num_samples", num_samples, least=0)
        classes = checked_count("RandomDataset", "num_classes", num_classes)
        generator = novatorch.Generator().manual_seed(seed)
        self.images = novatorch.rand(
            (count, *shape), generator=generator, dtype=novatorch.float32, device="cpu"
        )
        self.labels = novatorch.randint(classes, (count,), generator=generator, device="cpu")
