"""The gamma distribution and those that are drawn through it."""

from __future__ import annotations

from novatorch import Tensor, digamma, finfo, lgamma, special, xlogy, zeros_like
from novatorch.distributions import constraints
from novatorch.distributions._gamma_draws import StandardGamma
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import broadcast_all


class Gamma(Distribution):
    """With the shape `concentration`, and the mean concentration / rate."""

    has_rsample = True
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative

    def __init__(
        self, concentration: float | Tensor, rate: float | Tensor, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws: Tensor = StandardGamma.apply(
            self.concentration.expand(self._extended_shape(sample_shape))
        )
        return draws / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        value = value if isinstance(value, Tensor) else self.rate.new_tensor(value)
        self._validate_sample(value)
        a = self.concentration
        return a * self.rate.log() + xlogy(a - 1, value) - self.rate * value - lgamma(a)

    def cdf(self, value: Tensor) -> Tensor:
        return special.gammainc(self.concentration, self.rate * value)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + lgamma(a) + (1 - a) * digamma(a)


class Exponential(Gamma):
    """The time until an event that comes at this rate."""

    arg_constraints = {"rate": constraints.positive}

    def __init__(self, rate: float | Tensor, validate_args: bool | None = None) -> None:
        super().__init__(1.0, rate, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal values."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: float | Tensor, validate_args: bool | None = None) -> None:
        (self.df,) = broadcast_all(df)
        super().__init__(self.df / 2, 0.5, validate_args)


class Dirichlet(Distribution):
    """Shares that add up to 1 along the last dimension, near those of `concentration`."""

    has_rsample = True
    arg_constraints = {"concentration": constraints.positive}
    support = constraints.simplex

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_normalizer(self) -> Tensor:
        return lgamma(self.concentration).sum(-1) - lgamma(self.concentration.sum(-1))

    def _mean_log(self) -> Tensor:
        return digamma(self.concentration) - digamma(self._total())

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def mode(self) -> Tensor:
        """Where all concentrations are below 1, a corner."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = zeros_like(excess).scatter_(-1, self.concentration.argmax(-1, keepdim=True), 1)
        return (excess / excess.sum(-1, True)).where(
            (self.concentration >= 1).any(-1, True), corner
        )

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        # In float64, because small concentrations give draws that float32 cannot tell from 0.
        draws = StandardGamma.apply(
            self.concentration.double().expand(self._extended_shape(sample_shape))
        )
        limits = finfo(self.concentration.dtype)
        shares: Tensor = (draws / draws.sum(-1, keepdim=True)).to(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlogy(self.concentration - 1, value).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)
