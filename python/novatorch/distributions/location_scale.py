"""Distributions that are a standard one, stretched by `scale` and moved to `loc`."""

from __future__ import annotations

import math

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
