"""The gamma function for positive arguments, and draws from the gamma distribution."""

from __future__ import annotations

from itertools import count
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.distributions.normal import LOG_SQRT_2PI

# Stirling's series is good to 1e-13 from 12 on, and the recurrence takes any x there.
_SHIFT = 12
_LGAMMA_SERIES = "(z - 0.5) * log(z) - z + c + (1/12 - (1/360 - (1/1260 - w/1680) * w) * w) / z"
_DIGAMMA_SERIES = "log(z) - 0.5 / z - (1/12 - (1/120 - (1/252 - w/240) * w) * w) * w"


def _shifted(series: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The series at x + _SHIFT, and x, x + 1, ... below that along a new dimension."""
    z = x.double() + _SHIFT
    passed = x.double()[..., None] + novatorch.arange(_SHIFT, device=x.device)
    return _C.evaluate(series, "z w c", [z, z**-2, LOG_SQRT_2PI]), passed


def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the gamma function."""
    far, passed = _shifted(_LGAMMA_SERIES, x)
    return (far - passed.log().sum(-1)).to(x.dtype)


def digamma(x: Tensor) -> Tensor:
    """The slope of `lgamma`."""
    far, passed = _shifted(_DIGAMMA_SERIES, x)
    return (far - passed.reciprocal().sum(-1)).to(x.dtype)


def _draw(shape: Tensor) -> Tensor:
    """Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables", for shape + 1."""
    d = shape + 2 / 3
    draws = novatorch.full_like(d, novatorch.nan)
    while (pending := draws.isnan() & d.isfinite()).any():
        z = novatorch.randn_like(d)
        v = (1 + z / (9 * d).sqrt()) ** 3
        accepted = novatorch.rand_like(d).log() < z * z / 2 + d - d * v + d * v.log()
        draws = novatorch.where(pending & accepted, d * v, draws)
    return draws * (1 - novatorch.rand_like(d)) ** (1 / shape)


def _slope(shape: Tensor, x: Tensor) -> Tensor:
    """How a draw x moves with the shape a if its quantile stays: the CDF's series, differentiated.

    That is x / a times the sum of x^n / ((a + 1) ... (a + n)) * (digamma(a + n + 1) - log x).
    """
    term, factor = novatorch.ones_like(x), digamma(shape + 1) - x.log()
    total = factor
    for n in count(1):
        term, factor = term * x / (shape + n), factor + 1 / (shape + n)
        total = total + term * factor
        if n % 16 == 0 and not (term > 1e-12).any():
            break
    return x / shape * total


class StandardGamma(novatorch.autograd.Function):
    """A draw for each shape parameter, with rate 1, and with a gradient."""

    @staticmethod
    def forward(ctx: Any, shape: Tensor) -> Tensor:
        draws = _draw(shape.double()).to(shape.dtype).clamp(min=novatorch.finfo(shape.dtype).tiny)
        ctx.save_for_backward(shape, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        shape, draws = ctx.saved_tensors
        return gradient * _slope(shape.double(), draws.double()).to(gradient.dtype)
