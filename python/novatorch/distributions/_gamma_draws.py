"""Draws from the gamma distribution, and their gradient."""

from __future__ import annotations

from itertools import count
from typing import Any

import novatorch
from novatorch import _C, Tensor, digamma
from novatorch.distributions.utils import any_of


def _slope(shape: Tensor, x: Tensor) -> Tensor:
    """How a draw x moves with the shape a if its quantile stays: the CDF's series, differentiated.

    That is x / a times the sum of x^n / ((a + 1) ... (a + n)) * (digamma(a + n + 1) - log x).
    """
    term, factor = novatorch.ones_like(x), digamma(shape + 1) - x.log()
    total = factor
    for n in count(1):
        term, factor = term * x / (shape + n), factor + 1 / (shape + n)
        total = total + term * factor
        if n % 16 == 0 and not any_of(term > 1e-12):
            break
    return x / shape * total


class StandardGamma(novatorch.autograd.Function):
    """A draw for each shape parameter, with rate 1, and with a gradient."""

    @staticmethod
    def forward(ctx: Any, shape: Tensor) -> Tensor:
        draws = _C._draw_gamma(shape).clamp(min=novatorch.finfo(shape.dtype).tiny)
        ctx.save_for_backward(shape, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        shape, draws = ctx.saved_tensors
        return gradient * _slope(shape.double(), draws.double()).to(gradient.dtype)
