"""Dropout as modules, which act only in training."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from novatorch import Tensor
from novatorch.nn import functional as F
from novatorch.nn.functional._dropout import check_probability
from novatorch.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return self._settings_repr("p", "inplace")


class Dropout(_DropoutNd):
    """Zeroes each value with probability p, and scales the rest by 1 / (1 - p)."""

    _function = F.dropout


class Dropout1d(_DropoutNd):
    """Dropout of whole channels of sequences."""

    _function = F.dropout1d


class Dropout2d(_DropoutNd):
    """Dropout of whole channels of images."""

    _function = F.dropout2d


class Dropout3d(_DropoutNd):
    """Dropout of whole channels of volumes."""

    _function = F.dropout3d


class AlphaDropout(_DropoutNd):
    """Dropout for SELU networks, which keeps mean 0 and variance 1."""

    _function = F.alpha_dropout


class FeatureAlphaDropout(_DropoutNd):
    """AlphaDropout of whole channels."""

    _function = F.feature_alpha_dropout
