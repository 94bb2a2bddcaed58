"""The Kullback-Leibler divergence between two distributions, in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from novatorch import Tensor, digamma, lgamma
from novatorch.distributions.bernoulli import Bernoulli
from novatorch.distributions.beta import Beta
from novatorch.distributions.categorical import Categorical
from novatorch.distributions.counts import Poisson
from novatorch.distributions.distribution import Distribution
from novatorch.distributions.gamma import Dirichlet, Gamma
from novatorch.distributions.independent import Independent
from novatorch.distributions.location_scale import Laplace
from novatorch.distributions.multivariate_normal import MultivariateNormal
from novatorch.distributions.normal import Normal
from novatorch.distributions.transformed_distribution import TransformedDistribution
from novatorch.distributions.uniform import Uniform
from novatorch.distributions.utils import sum_last
from novatorch.nn import functional as F

Formula = Callable[[Any, Any], Tensor]
_FORMULAS: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that gives `kl_divergence` its formula for two classes and their subclasses."""

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p(x) - log q(x) for x drawn from p, for each pair of the batch."""
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            return _FORMULAS[pair](p, q)
    raise NotImplementedError(
        f"No KL(p || q) is implemented for p type {type(p).__name__} and q type {type(q).__name__}"
    )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_squares(p.scale_tril) / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    gaps = (p.logits - q.logits).masked_fill(q.probs == 0, math.inf).masked_fill(p.probs == 0, 0)
    return (p.probs * gaps).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    crossed = -p.probs * F.logsigmoid(q.logits) - (1 - p.probs) * F.logsigmoid(-q.logits)
    impossible = ((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs)
    return (crossed - p.entropy()).masked_fill(impossible, math.inf)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate / q.rate) + q.rate - p.rate


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    shapes = lgamma(b) - lgamma(a) + (a - b) * digamma(a)
    return shapes + b * (p.rate / q.rate).log() + (q.rate - p.rate) * p.mean


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    tilt = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return q._log_normalizer() - p._log_normalizer() + tilt


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two events differ in their dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed_alike(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the two distributions differ in their transforms")
    return kl_divergence(p.base_dist, q.base_dist)
