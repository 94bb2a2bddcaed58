"""Data sets of Pillow images."""

from novatorch._compat.paths import also_import_as as _also_import_as

from . import builtin
from .builtin import CIFAR10, CIFAR100, KMNIST, MNIST, FashionMNIST
from .fake import FakeData
from .folder import DatasetFolder, ImageFolder
from .vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
]

_also_import_as(builtin, __name__, "cifar", "mnist")
