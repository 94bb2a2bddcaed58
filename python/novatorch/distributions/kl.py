"""The Kullback-Leibler divergence between two distributions, in closed form."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from itertools import product
from typing import Any

import novatorch
from novatorch import Tensor, digamma, lgamma
from novatorch.distributions import _kl_continuous
from novatorch.distributions.bernoulli import Bernoulli
from novatorch.distributions.beta import Beta
from novatorch.distributions.categorical import Categorical
from novatorch.distributions.counts import Binomial, Geometric, Poisson
from novatorch.distributions.distribution import Distribution, ExponentialFamily
from novatorch.distributions.gamma import Dirichlet, Gamma
from novatorch.distributions.independent import Independent
from novatorch.distributions.location_scale import Cauchy, Laplace
from novatorch.distributions.multivariate_normal import (
    LowRankMultivariateNormal,
    MultivariateNormal,
)
from novatorch.distributions.normal import Normal
from novatorch.distributions.transformed_distribution import TransformedDistribution
from novatorch.distributions.uniform import Uniform
from novatorch.distributions.utils import any_of, sum_last
from novatorch.nn import functional as F

Formula = Callable[[Any, Any], Tensor]
_FORMULAS: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that gives `kl_divergence` its formula for two classes and their subclasses."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl: got {type_p} and {type_q}; pass two classes")

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p(x) - log q(x) for x drawn from p, for each pair of the batch."""
    pairs = product(type(p).__mro__, type(q).__mro__)
    formula = next((_FORMULAS[pair] for pair in pairs if pair in _FORMULAS), _unknown)
    return formula(p, q)


def _unknown(p: Distribution, q: Distribution) -> Tensor:
    raise NotImplementedError(
        f"No KL(p || q) is implemented for p type {type(p).__name__} and q type {type(q).__name__}"
    )


def _of_numbers(p: Distribution, q: Distribution) -> Tensor:
    with contextlib.suppress(NotImplementedError):
        return _kl_continuous.divergence(p, q)
    return _unknown(p, q)


_FORMULAS.update(
    dict.fromkeys(product(_kl_continuous.FAMILIES, _kl_continuous.FAMILIES), _of_numbers)
)


@register_kl(ExponentialFamily, ExponentialFamily)
def _of_one_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    """The Bregman divergence of the log normalizer."""
    if type(p) is not type(q):
        return _unknown(p, q)
    naturals, log_normalizer, means = p._with_means()
    result: Tensor = q._log_normalizer(*q._natural_params) - log_normalizer
    for own, other, mean in zip(naturals, q._natural_params, means, strict=True):
        result = result - sum_last((other - own) * mean, own.ndim - len(p.batch_shape))
    return result


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _multivariate_normals(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: got events {list(p.event_shape)} and {list(q.event_shape)}"
        )
    if isinstance(p, MultivariateNormal):
        trace = q._whitened_squares(p.scale_tril)
    else:
        trace = q._whitened_squares(p.cov_factor) + (q._precision_diagonal() * p.cov_diag).sum(-1)
    result: Tensor = trace / 2 - q.log_prob(p.loc) - p.entropy()
    return result


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (
        ((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)
    ).log()


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - p.mean * (-q.probs).log1p() - q.probs.log()


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if any_of(p.total_count < q.total_count):
        raise NotImplementedError("kl_divergence: there is no formula if q has more trials than p")
    each = p.probs * (p.logits - q.logits) + F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits)
    return (p.total_count * each).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Bernoulli, Poisson)
def _bernoulli_and_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _poisson_and_bounded(p: Poisson, q: Distribution) -> Tensor:
    return p.rate.new_full(novatorch.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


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
