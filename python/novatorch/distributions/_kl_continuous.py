"""Divergences between different families of numbers.

The divergence is the mean of -log q(x) under p, less p's entropy. That mean needs only a few
statistics of p, so each family has one formula as q and a few as p, and none for each pair.
"""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import Tensor, digamma, xlogy
from novatorch.distributions.beta import Beta
from novatorch.distributions.continuous_bernoulli import ContinuousBernoulli
from novatorch.distributions.derived import Pareto
from novatorch.distributions.gamma import Exponential, Gamma
from novatorch.distributions.location_scale import Gumbel, Laplace
from novatorch.distributions.normal import Normal
from novatorch.distributions.uniform import Uniform

FAMILIES = Beta, ContinuousBernoulli, Gamma, Gumbel, Laplace, Normal, Pareto, Uniform


def _mean_log(p: Any, mirrored: bool = False) -> Tensor:
    """Of x, or of 1 - x."""
    if isinstance(p, Uniform):
        low, high = (1 - p.high, 1 - p.low) if mirrored else (p.low, p.high)
        return (xlogy(high, high) - xlogy(low, low)) / (high - low) - 1
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., int(mirrored)]
    if isinstance(p, Gamma) and not mirrored:
        return digamma(p.concentration) - p.rate.log()
    if isinstance(p, Pareto) and not mirrored:
        return p.scale.log() + 1 / p.alpha
    raise NotImplementedError


def _log_mean_decay(p: Any, scale: Tensor) -> Tensor:
    """The logarithm of the mean of exp(-x / scale)."""
    if isinstance(p, Uniform):
        width = (p.high - p.low) / scale
        return (-(-width).expm1() / width).log() - p.low / scale
    if isinstance(p, Gamma):
        return -p.concentration * (1 / (p.rate * scale)).log1p()
    if isinstance(p, Normal):
        return (p.scale / scale).square() / 2 - p.loc / scale
    if isinstance(p, Gumbel):
        return (1 + p.scale / scale).lgamma() - p.loc / scale
    raise NotImplementedError


def _mean_log_density(p: Any, q: Any) -> Tensor:
    result: Tensor
    if isinstance(q, Normal):
        result = -(p.variance + (p.mean - q.loc).square()) / (2 * q.variance) - q.entropy() + 0.5
    elif isinstance(q, Uniform):
        result = -q.entropy()
    elif isinstance(q, ContinuousBernoulli):
        result = q.logits * p.mean - q._log_normalizer()
    elif isinstance(q, Gamma):
        a = q.concentration
        tilt = 0 if isinstance(q, Exponential) else (a - 1) * _mean_log(p)
        result = a * q.rate.log() - a.lgamma() + tilt - q.rate * p.mean
    elif isinstance(q, Beta):
        tilt = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * _mean_log(p, True)
        result = tilt - q._dirichlet._log_normalizer()
    elif isinstance(q, Pareto):
        result = q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)
    elif isinstance(q, Gumbel):
        decay = (_log_mean_decay(p, q.scale) + q.loc / q.scale).exp()
        result = (q.loc - p.mean) / q.scale - decay - q.scale.log()
    elif isinstance(p, Normal):  # and q is Laplace's
        z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
        distance = math.sqrt(2) * p.scale * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
        result = -distance / q.scale - (2 * q.scale).log()
    else:
        raise NotImplementedError
    return result


def _bounds(p: Any) -> tuple[Any, Any]:
    return getattr(p.support, "lower_bound", -math.inf), getattr(p.support, "upper_bound", math.inf)


def divergence(p: Any, q: Any) -> Tensor:
    """It is infinite where p has values that q lacks."""
    (low, high), (lowest, highest), entropy = _bounds(p), _bounds(q), p.entropy()
    has_no_end = any(
        not isinstance(own, Tensor)
        and math.isinf(own)
        and (isinstance(other, Tensor) or other != own)
        for own, other in ((low, lowest), (high, highest))
    )
    if has_no_end or (isinstance(q, Pareto) and not isinstance(low, Tensor)):
        return entropy.new_full(novatorch.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)
    outside = novatorch.as_tensor((low < lowest) | (high > highest), device=entropy.device)
    result: Tensor = (-entropy - _mean_log_density(p, q)).masked_fill(outside, math.inf)
    return result
