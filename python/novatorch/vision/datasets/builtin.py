"""The small data sets that are held in memory."""

from __future__ import annotations

from typing import Any

import numpy
from PIL import Image

import novatorch
from novatorch import Tensor
from novatorch.data import _cifar, _cifar100, _mnist
from novatorch.data._files import Location
from novatorch.utils.data._in_memory import InMemory

from ..transforms._batched import batched_form
from .vision import Transform, VisionDataset


class _InMemoryImages(VisionDataset):
    """Programs replace `data` and `targets`, with arrays, tensors or lists, to take a part."""

    classes: list[str]
    data: Any
    targets: Any

    def __init__(
        self,
        root: Location,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        self._load(download)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def _load(self, download: bool) -> None:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        pixels, target = self.data[index], self.targets[index]
        image = Image.fromarray(pixels.numpy() if isinstance(pixels, Tensor) else pixels)
        return self._transform_each(image, int(target) if isinstance(target, Tensor) else target)

    def __len__(self) -> int:
        return len(self.data)

    def _in_memory(self) -> InMemory | None:
        convert = batched_form(self.transform)
        if convert is None or self.target_transform is not None:
            return None
        pixels, targets = numpy.ascontiguousarray(self.data), numpy.array(self.targets)
        if pixels.dtype != numpy.uint8 or targets.dtype != numpy.int64:
            return None
        columns = novatorch.from_numpy(pixels), novatorch.from_numpy(targets)
        return InMemory(columns, lambda batch: [convert(batch[0]), batch[1]])


class MNIST(_InMemoryImages):
    """Handwritten digits. `data` is a uint8 tensor [count, 28, 28] and `targets` an int64 one."""

    _edition = _mnist.DIGITS
    classes, mirrors, resources = _edition.classes, _edition.mirrors, _edition.resources

    def _load(self, download: bool) -> None:
        edition = self._edition._replace(mirrors=self.mirrors, resources=self.resources)
        arrays = _mnist.load(edition, self.root, self.train, download)
        self.data, self.targets = map(novatorch.from_numpy, arrays)


class FashionMNIST(MNIST):
    """Clothes, in the format of MNIST."""

    _edition = _mnist.FASHION
    classes, mirrors, resources = _edition.classes, _edition.mirrors, _edition.resources


class KMNIST(MNIST):
    """Cursive Japanese characters, in the format of MNIST."""

    _edition = _mnist.KUZUSHIJI
    classes, mirrors, resources = _edition.classes, _edition.mirrors, _edition.resources


class CIFAR10(_InMemoryImages):
    """Small photographs. `data` is a uint8 array [count, 32, 32, 3] and `targets` a list."""

    classes, url, tgz_md5 = _cifar.CLASSES, _cifar.URL, _cifar.MD5

    def _load(self, download: bool) -> None:
        source = (self.url, self.tgz_md5) if download else None
        images, labels = self._read(source)
        self.data = numpy.ascontiguousarray(images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        self.targets = labels.tolist()

    def _read(self, source: tuple[str, str] | None) -> _cifar.Batch:
        return _cifar.load(self.root, self.train, source)


class CIFAR100(CIFAR10):
    """The same kind of photographs, in a hundred classes."""

    url, tgz_md5 = _cifar100.URL, _cifar100.MD5

    def _read(self, source: tuple[str, str] | None) -> _cifar.Batch:
        batch, self.classes = _cifar100.load(self.root, self.train, source)
        return batch
