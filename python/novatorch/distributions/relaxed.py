"""Differentiable relaxations of coins and classes (Maddison, Mnih and Teh, 2017)."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.bernoulli import Trials
from novatorch.distributions.categorical import Categorical
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import clamp_probs
from novatorch.nn import functional as F


def _uniform(like: Tensor, shape: Shape) -> Tensor:
    return clamp_probs(like.new_empty(shape).uniform_())


class LogitRelaxedBernoulli(Trials):
    """The logit of a RelaxedBernoulli's value."""

    has_rsample = True
    support: constraints.Constraint = constraints.real

    def __init__(
        self,
        temperature: float | Tensor,
        probs: float | Tensor | None = None,
        logits: float | Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _uniform(self.logits, self._extended_shape(sample_shape)).logit()
        return (self.logits + noise) / self.temperature

    def _of_logit(self, logit: Tensor) -> Tensor:
        gap = self.logits - logit * self.temperature
        return (gap.new_ones(()) * self.temperature).log() + F.logsigmoid(gap) + F.logsigmoid(-gap)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._of_logit(value)


def _inside(value: Tensor) -> Tensor:
    limits = novatorch.finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps)


class RelaxedBernoulli(LogitRelaxedBernoulli):
    """A value between 0 and 1, which nears a coin's as the temperature falls."""

    support = constraints.unit_interval

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside(super().rsample(sample_shape).sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        value = _inside(value)
        return self._of_logit(value.logit()) - (value * (1 - value)).log()


class ExpRelaxedCategorical(Distribution):
    """The logarithms of a RelaxedOneHotCategorical's shares."""

    has_rsample = True
    support: constraints.Constraint = constraints.real_vector

    def __init__(
        self,
        temperature: float | Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        classes = Categorical(probs, logits, validate_args)
        self.temperature, self.probs, self.logits = temperature, classes.probs, classes.logits
        super().__init__(classes.batch_shape, self.logits.shape[-1:], validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = -(-_uniform(self.logits, self._extended_shape(sample_shape)).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def _of_logs(self, logs: Tensor) -> Tensor:
        (count,) = self.event_shape
        scale = math.lgamma(count) + (count - 1) * (logs.new_ones(()) * self.temperature).log()
        return scale + (self.logits - logs * self.temperature).log_softmax(-1).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._of_logs(value)


class RelaxedOneHotCategorical(ExpRelaxedCategorical):
    """Shares that add up to 1, which near a one-hot vector as the temperature falls."""

    support = constraints.simplex

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return super().rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._of_logs(value.log()) - value.log().sum(-1)
