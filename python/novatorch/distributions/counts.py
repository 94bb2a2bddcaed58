"""Distributions of whole numbers from 0 up."""

from __future__ import annotations

import math

import novatorch
from novatorch import _C, Tensor, xlogy
from novatorch.distributions import constraints
from novatorch.distributions.bernoulli import Trials
from novatorch.distributions.categorical import Categorical
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import broadcast_all, clamp_probs
from novatorch.nn import functional as F


class Poisson(Distribution):
    """How many events come in a unit of time, at this rate."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: float | Tensor, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return _C._draw_poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlogy(value, self.rate) - self.rate - (value + 1.0).lgamma()


class Binomial(Trials):
    """How many of `total_count` trials succeed."""

    has_enumerate_support = True

    def __init__(
        self,
        total_count: float | Tensor = 1,
        probs: float | Tensor | None = None,
        logits: float | Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        counts = novatorch.as_tensor(total_count)
        super().__init__(probs, logits, validate_args, counts.shape)
        self.total_count = counts.to(self.probs).expand(self.batch_shape)
        self._check("total_count", self.total_count, constraints.nonnegative_integer)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        trials = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return _C._draw_binomial(trials, self.probs.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        trials = self.total_count
        ways = (trials + 1).lgamma() - (value + 1.0).lgamma() - (trials - value + 1).lgamma()
        return ways + value * self.logits + trials * F.logsigmoid(-self.logits)

    def _possible_values(self) -> Tensor:
        if (self.total_count != (most := self.total_count.max())).any():
            raise NotImplementedError("Binomial: its values can be listed only for one total_count")
        return novatorch.arange(int(most) + 1).to(self.total_count)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)


class NegativeBinomial(Trials):
    """How many trials succeed before `total_count` have failed."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: float | Tensor,
        probs: float | Tensor | None = None,
        logits: float | Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        counts = novatorch.as_tensor(total_count)
        super().__init__(probs, logits, validate_args, counts.shape)
        self.total_count = counts.to(self.logits).expand(self.batch_shape)
        self._check("total_count", self.total_count, constraints.nonnegative)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    @novatorch.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """It is a Poisson count, at a rate that is drawn from a gamma distribution."""
        rates = _C._draw_gamma(self.total_count.detach().expand(self._extended_shape(sample_shape)))
        return _C._draw_poisson(rates * self.logits.detach().exp())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        failures = self.total_count
        ways = (failures + value).lgamma() - (value + 1.0).lgamma() - failures.lgamma()
        chance = failures * F.logsigmoid(-self.logits) + value * F.logsigmoid(self.logits)
        return ways.masked_fill(failures + value == 0, 0) + chance


class Multinomial(Distribution):
    """How often each class comes in `total_count` draws from a Categorical."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._classes = classes = Categorical(probs, logits, validate_args)
        self.total_count, self.probs, self.logits = total_count, classes.probs, classes.logits
        super().__init__(classes.batch_shape, self.probs.shape[-1:], validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        draws = self._classes.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, draws, novatorch.ones_like(draws)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        ways = (value.sum(-1) + 1.0).lgamma() - (value + 1.0).lgamma().sum(-1)
        return ways + (self.logits.where(value != 0, 0) * value).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._classes.entropy() + orders - math.lgamma(self.total_count + 1)
        )


class _PossibleChance(constraints.Constraint):
    def check(self, value: Tensor) -> Tensor:
        return (value > 0) & (value <= 1)

    def __repr__(self) -> str:
        return "positive, and at most 1"


class Geometric(Trials):
    """How many trials fail before the first succeeds."""

    arg_constraints = {**Trials.arg_constraints, "probs": _PossibleChance()}
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return novatorch.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        shares = clamp_probs(probs.new_empty(self._extended_shape(sample_shape)).uniform_())
        return (shares.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return xlogy(value, 1 - self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return (
            F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
            / self.probs
        )
