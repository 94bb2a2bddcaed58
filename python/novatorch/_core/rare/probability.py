"""Special functions and draws that PyTorch offers at its top level."""

from __future__ import annotations

from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.special import gammainc as igamma
from novatorch.special import gammaincc as igammac
from novatorch.special import i0, polygamma
from novatorch.special import multigammaln as mvlgamma

__all__ = [
    "_standard_gamma",
    "binomial",
    "i0",
    "igamma",
    "igammac",
    "mvlgamma",
    "poisson",
    "polygamma",
]


def poisson(input: Tensor, generator: Any = None) -> Tensor:
    """A Poisson count for each rate."""
    if not _C._all_samples(input >= 0).all():
        raise RuntimeError("poisson: got a rate that is negative or NaN")
    return _C._draw_poisson(input, generator)


def binomial(count: Tensor, prob: Tensor, generator: Any = None) -> Tensor:
    """How many of `count` trials succeed, each with the probability `prob`."""
    return _C._draw_binomial(count, prob, generator)


def _standard_gamma(input: Tensor) -> Any:
    """A gamma draw of rate 1 for each shape, with a gradient."""
    from novatorch.distributions._gamma_draws import StandardGamma

    return StandardGamma.apply(input)
