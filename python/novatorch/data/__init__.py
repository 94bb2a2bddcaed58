"""Ready-made data sets whose items are tensors, and the DataLoader."""

from novatorch.utils.data import DataLoader, Dataset

from ._download import DownloadError
from ._files import DatasetFileError
from .datasets import CIFAR10Dataset, MNISTDataset, RandomDataset

__all__ = [
    "CIFAR10Dataset",
    "DataLoader",
    "Dataset",
    "DatasetFileError",
    "DownloadError",
    "MNISTDataset",
    "RandomDataset",
]
