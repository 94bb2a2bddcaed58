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


class RelaxedBernoulli(Trials):
    """A value between 0 and 1, which nears a coin's as the temperature falls."""

    has_rsample = True
    support = constraints.unit_interval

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
        limits = novatorch.finfo(noise.dtype)
        draws = ((self.logits + noise) / self.temperature).sigmoid()
        return draws.clamp(limits.tiny, 1 - limits.eps)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        limits = novatorch.finfo(value.dtype)
        value = value.clamp(limits.tiny, 1 - limits.eps)
        gap = self.logits - value.logit() * self.temperature
        slope = self.temperature / (value * (1 - value))
        return slope.log() + F.logsigmoid(gap) + F.logsigmoid(-gap)


class RelaxedOneHotCategorical(Distribution):
    """Shares that add up to 1, which near a one-hot vector as the temperature falls."""

    has_rsample = True
    support = constraints.simplex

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
        return ((self.logits + noise) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        (count,), logs = self.event_shape, value.log()
        scale = math.lgamma(count) + (count - 1) * (logs.new_ones(()) * self.temperature).log()
        return scale + ((self.logits - logs * self.temperature).log_softmax(-1) - logs).sum(-1)
