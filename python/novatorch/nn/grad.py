"""The gradients of a convolution as functions, for a `backward` of your own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.nn import functional as F


def _gradient(of_zeros: Callable[[Tensor], Tensor], size: Sequence[int], *given: Tensor) -> Tensor:
    """`given` are the other operand and the result's gradient."""
    keeps = novatorch.is_grad_enabled() and any(x.requires_grad for x in given)
    with novatorch.enable_grad():
        zeros = given[1].new_zeros(size, requires_grad=True)
        gradient: Tensor = novatorch.autograd.grad(
            of_zeros(zeros), zeros, given[1], create_graph=keeps
        )[0]
    return gradient


def _pair(convolve: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def of_input(
        input_size: Sequence[int], weight: Tensor, grad_output: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """The input's gradient. The other arguments are stride, padding, dilation and groups."""
        return _gradient(
            lambda x: convolve(x, weight, None, *args, **kwargs), input_size, weight, grad_output
        )

    def of_weight(
        input: Tensor, weight_size: Sequence[int], grad_output: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """The weight's gradient. The other arguments are stride, padding, dilation and groups."""
        return _gradient(
            lambda w: convolve(input, w, None, *args, **kwargs), weight_size, input, grad_output
        )

    return of_input, of_weight


conv1d_input, conv1d_weight = _pair(F.conv1d)
conv2d_input, conv2d_weight = _pair(F.conv2d)
conv3d_input, conv3d_weight = _pair(F.conv3d)
