"""Data sets of Pillow images."""

from .builtin import CIFAR10, CIFAR100, KMNIST, MNIST, FashionMNIST
from .folder import DatasetFolder, ImageFolder
from .vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "DatasetFolder",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
]
