"""Distributions that are a standard one, stretched by `scale` and moved to `loc`."""

from __future__ import annotations

import math
from collections.abc import Callable

from novatorch import Tensor, full_like
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.gamma import Gamma
from novatorch.distributions.utils import broadcast_all, clamp_probs

EULER = 0.5772156649015329


class _LocationScale(Distribution):
    """A subclass describes its standard form, in which `loc` is 0 and `scale` is 1."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    _mean: float | Tensor
    _variance: float | Tensor
    _entropy: float | Tensor

    def __init__(
        self, loc: float | Tensor, scale: float | Tensor, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _share_below(self, z: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def _quantile(self, share: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no icdf")

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._mean

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._variance

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(
            clamp_probs(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_density((value - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._share_below((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy


class Laplace(_LocationScale):
    """Its density falls exponentially on both sides."""

    _mean, _variance, _entropy = 0, 2, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _share_below(self, z: Tensor) -> Tensor:
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def _quantile(self, share: Tensor) -> Tensor:
        return (1 - 2 * share).sign() * (-(1 - 2 * share).abs()).log1p()


class Cauchy(_LocationScale):
    """Its tails are so heavy that it has no mean."""

    _mean, _variance, _entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _share_below(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _quantile(self, share: Tensor) -> Tensor:
        return (math.pi * (share - 0.5)).tan()


class Gumbel(_LocationScale):
    """That of the greatest of many draws. Added to logits, it makes their argmax a sample."""

    _mean, _variance, _entropy = EULER, math.pi**2 / 6, 1 + EULER

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _share_below(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class StudentT(_LocationScale):
    """With `df` degrees of freedom: Cauchy's for 1, and the normal one in the limit."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}

    def __init__(
        self,
        df: float | Tensor,
        loc: float | Tensor = 0.0,
        scale: float | Tensor = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2)
        return finite.where(self.df > 2, full_like(finite, math.inf).where(self.df > 1, math.nan))

    def _log_normalizer(self) -> Tensor:
        return (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, validate_args=False).rsample(sample_shape)
        return (
            self.loc
            + self.scale * precision.new_empty(precision.shape).normal_() * precision.rsqrt()
        )

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return (
            self.scale.log()
            + half * (half.digamma() - (self.df / 2).digamma())
            + self._log_normalizer()
        )


class GeneralizedPareto(_LocationScale):
    """The excess over a high threshold `loc`. Its tail is exponential for a `concentration` of 0,
    heavier above that, and bounded below it."""

    arg_constraints = {"concentration": constraints.real, **_LocationScale.arg_constraints}

    def __init__(
        self,
        loc: float | Tensor,
        scale: float | Tensor,
        concentration: float | Tensor,
        validate_args: bool | None = None,
    ) -> None:
        loc, scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(loc, scale, validate_args)

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        end = (self.loc - self.scale / self.concentration).where(self.concentration < 0, math.inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        exists = self.concentration < 1
        return (self.loc + self.scale / (1 - self.concentration.where(exists, 0))).where(
            exists, math.nan
        )

    @property
    def variance(self) -> Tensor:
        c = self.concentration.where(exists := self.concentration < 0.5, 0)
        return ((self.scale / (1 - c)).square() / (1 - 2 * c)).where(exists, math.nan)

    def _over_concentration(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """function(c * x) / c, which is x at c = 0."""
        c = self.concentration.where(self.concentration != 0, 1)
        return (function(c * x) / c).where(self.concentration != 0, x)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(1 + self.concentration) * self._over_concentration(Tensor.log1p, z)

    def _quantile(self, share: Tensor) -> Tensor:
        return self._over_concentration(Tensor.expm1, -(-share).log1p())

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of more than `value`."""
        self._validate_sample(value)
        return -self._over_concentration(Tensor.log1p, (value - self.loc) / self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
