"""Image data sets, models, transforms and helpers, with torchvision's names. They need Pillow."""

try:
    import PIL  # noqa: F401 (only to give a helpful error)
except ImportError as error:
    raise ImportError("novatorch.vision needs Pillow: pip install pillow") from error

from . import datasets, models, ops, transforms, utils

__all__ = ["datasets", "models", "ops", "transforms", "utils"]
