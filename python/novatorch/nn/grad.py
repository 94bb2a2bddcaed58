"""The gradients of convolutions as functions, for programs that write their own backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]


def _pull_back(
    linear: Callable[[Tensor], Tensor], size: Sequence[int], other: Tensor, gradient: Tensor
) -> Tensor:
    """The gradient of a linear function is the same everywhere, so it is taken at zero."""
    is_tracked = _C.is_grad_enabled() and (other.requires_grad or gradient.requires_grad)
    with novatorch.enable_grad():
        point = gradient.new_zeros(size, requires_grad=True)
        return novatorch.autograd.grad(linear(point), point, gradient, create_graph=is_tracked)[0]


def _gradients_of(
    convolve: Callable[..., Tensor],
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def of_input(
        input_size: Sequence[int], weight: Tensor, grad_output: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """The gradient of the input. Then come stride, padding, dilation and groups."""
        return _pull_back(
            lambda x: convolve(x, weight, None, *args, **kwargs), input_size, weight, grad_output
        )

    def of_weight(
        input: Tensor, weight_size: Sequence[int], grad_output: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """The gradient of the weight. Then come stride, padding, dilation and groups."""
        return _pull_back(
            lambda w: convolve(input, w, None, *args, **kwargs), weight_size, input, grad_output
        )

    return of_input, of_weight


conv1d_input, conv1d_weight = _gradients_of(_C.conv1d)
conv2d_input, conv2d_weight = _gradients_of(_C.conv2d)
conv3d_input, conv3d_weight = _gradients_of(_C.conv3d)
