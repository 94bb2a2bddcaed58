"""Distributions of a simple function of another one's values."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.gamma import Exponential, Gamma
from novatorch.distributions.location_scale import EULER, Cauchy
from novatorch.distributions.normal import Normal
from novatorch.distributions.transformed_distribution import TransformedDistribution
from novatorch.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
)
from novatorch.distributions.uniform import Uniform
from novatorch.distributions.utils import broadcast_all

Value = float | Tensor


def _all_positive(names: str) -> dict[str, constraints.Constraint]:
    return dict.fromkeys(names.split(), constraints.positive)


def _of_base(name: str) -> Any:
    return property(lambda self: getattr(self.base_dist, name))


class LogNormal(TransformedDistribution):
    """A value whose logarithm is normal."""

    arg_constraints = Normal.arg_constraints
    loc, scale = _of_base("loc"), _of_base("scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """Shares that add up to 1, from a normal vector with one value fewer."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale = (novatorch.atleast_1d(x) for x in broadcast_all(loc, scale))
        super().__init__(
            Normal(self.loc, self.scale, False), StickBreakingTransform(), validate_args
        )


class Pareto(TransformedDistribution):
    """From `scale` up, with a tail that falls as the power `alpha`."""

    arg_constraints = _all_positive("alpha scale")

    def __init__(self, scale: Value, alpha: Value, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, False), steps, validate_args)

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """The time until an event whose rate grows as time to the power `concentration` - 1."""

    arg_constraints, support = _all_positive("scale concentration"), constraints.positive

    def __init__(
        self, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(novatorch.ones_like(self.scale), False), steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return (
            self.scale.square() * (1 + 2 / self.concentration).lgamma().exp() - self.mean.square()
        )

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Kumaraswamy(TransformedDistribution):
    """Much like Beta, but with quantiles in closed form."""

    arg_constraints = _all_positive("concentration1 concentration0")
    support = constraints.unit_interval

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = broadcast_all(
            concentration1, concentration0
        )
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(novatorch.zeros_like(a), 1.0, False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        shifted, b = 1 + order / self.concentration1, self.concentration0
        return b * (shifted.lgamma() + b.lgamma() - (shifted + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()


class InverseGamma(TransformedDistribution):
    """The reciprocal of a Gamma value."""

    arg_constraints = Gamma.arg_constraints

    def __init__(
        self, concentration: Value, rate: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        reciprocal = PowerTransform(-self.rate.new_ones(()))
        super().__init__(Gamma(self.concentration, self.rate, False), reciprocal, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.concentration - 2).clamp(min=0)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()


class _Folded(TransformedDistribution):
    """The absolute value of a draw that is symmetric about 0."""

    arg_constraints, support = _all_positive("scale"), constraints.nonnegative
    _whole: type[Normal | Cauchy]
    _mean: float
    _variance: float
    scale = _of_base("scale")

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0.0, scale, validate_args), AbsTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._mean

    @property
    def mode(self) -> Tensor:
        return novatorch.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._variance

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.base_dist.log_prob(value) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return (2 * self.base_dist.cdf(value) - 1).clamp(min=0)

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of a normal draw."""

    _whole, _mean, _variance = Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi


class HalfCauchy(_Folded):
    """The absolute value of a Cauchy draw."""

    _whole, _mean, _variance = Cauchy, math.inf, math.inf


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two estimates of one variance."""

    has_rsample = True
    arg_constraints, support = _all_positive("df1 df2"), constraints.positive

    def __init__(self, df1: Value, df2: Value, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.df2 / (self.df2 - 2)).where(self.df2 > 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).where(self.df1 > 2, math.nan)

    @property
    def variance(self) -> Tensor:
        spread = 2 * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4))
        return (self.mean.square() * spread).where(self.df2 > 4, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        above, below = (
            Gamma(n / 2, n / 2, False).rsample(sample_shape) for n in (self.df1, self.df2)
        )
        return above / below

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        a, b, odds = self.df1 / 2, self.df2 / 2, value * self.df1 / self.df2
        log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta
