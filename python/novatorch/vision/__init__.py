"""Image data sets, models, transforms and helpers, with torchvision's names. They need Pillow."""

try:
    import PIL  # noqa: F401 (only to give a helpful error)
except ImportError as error:
    raise ImportError("novatorch.vision needs Pillow: pip install pillow") from error

from . import datasets, io, models, ops, transforms, tv_tensors, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "tv_tensors", "utils"]
