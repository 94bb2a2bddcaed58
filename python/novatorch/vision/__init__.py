"""Image data sets, transforms and helpers, with torchvision's names. They need Pillow."""

try:
    import PIL  # noqa: F401 (only to give a helpful error)
except ImportError as error:
    raise ImportError("novatorch.vision needs Pillow: pip install pillow") from error

from . import datasets, transforms, utils

__all__ = ["datasets", "transforms", "utils"]
