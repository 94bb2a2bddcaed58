"""Draws from the gamma distribution, and their gradient."""

from __future__ import annotations

from itertools import count
from typing import Any

import novatorch
from novatorch import Tensor, digamma
from novatorch.distributions.utils import any_of


def draw_gamma(shape: Tensor, generator: Any = None) -> Tensor:
    """Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables", for shape + 1."""
    d = shape + 2 / 3

    def uniform() -> Tensor:
        return novatorch.empty_like(d).uniform_(generator=generator)

    draws = novatorch.full_like(d, novatorch.nan)
    while any_of(pending := draws.isnan() & d.isfinite()):
        z = novatorch.empty_like(d).normal_(generator=generator)
        v = (1 + z / (9 * d).sqrt()) ** 3
        accepted = uniform().log() < z * z / 2 + d - d * v + d * v.log()
        draws = novatorch.where(pending & accepted, d * v, draws)
    return draws * (1 - uniform()) ** (1 / shape)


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
        draws = (
            draw_gamma(shape.double()).to(shape.dtype).clamp(min=novatorch.finfo(shape.dtype).tiny)
        )
        ctx.save_for_backward(shape, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        shape, draws = ctx.saved_tensors
        return gradient * _slope(shape.double(), draws.double()).to(gradient.dtype)
