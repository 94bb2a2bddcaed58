"""Normalising over the last dimensions, or over neighbouring channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from novatorch import Tensor
from novatorch.nn import functional as F
from novatorch.nn import init
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import _single, optional_parameter

__all__ = ["CrossMapLRN2d", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _LastDimsNorm(Module):
    def __init__(
        self, shape: int | Sequence[int], eps: Any, affine: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.normalized_shape = _single(shape)
        self.eps, self.elementwise_affine = eps, affine
        self.register_parameter(
            "weight", optional_parameter(affine, *self.normalized_shape, device=device, dtype=dtype)
        )

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings_repr('eps', 'elementwise_affine')}"


class LayerNorm(_LastDimsNorm):
    """Gives the last dimensions mean 0 and variance 1, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)
        has_bias = elementwise_affine and bias
        self.register_parameter(
            "bias", optional_parameter(has_bias, *self.normalized_shape, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class RMSNorm(_LastDimsNorm):
    """Divides the last dimensions by their root mean square, then scales them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    """AlexNet's norm, over `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {self._settings_repr('alpha', 'beta', 'k')}"


class CrossMapLRN2d(LocalResponseNorm):
    """Its older name, for [batch, channels, height, width]."""
