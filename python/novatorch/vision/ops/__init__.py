"""The part of torchvision.ops that libraries of models import."""

from .misc import FrozenBatchNorm2d

__all__ = ["FrozenBatchNorm2d"]
