"""Distributions over classes."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import lazy_property, probs_to_logits
from novatorch.nn import functional as F


class Categorical(Distribution):
    """A class number, by the weights `probs` or the `logits` along the last dimension."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if probs is not None and logits is None:
            self.probs = given = probs / probs.sum(-1, keepdim=True)
        elif logits is not None and probs is None:
            self.logits = given = logits.log_softmax(-1)
        else:
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        if given.ndim == 0:
            raise ValueError("Categorical: the parameter needs a dimension for the classes")
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> novatorch.Size:
        return novatorch.Size((*self.batch_shape, self._num_events))

    @property
    def mean(self) -> Tensor:
        """Classes have none."""
        return self.probs.new_full(self.batch_shape, math.nan)

    variance = mean

    def _possible_values(self) -> Tensor:
        return novatorch.arange(self._num_events, device=self.probs.device)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        draws = novatorch.multinomial(rows, math.prod(sample_shape), True)
        return draws.t().reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of(value)

    def _log_prob_of(self, value: Tensor) -> Tensor:
        ids, logits = novatorch.broadcast_tensors(value.long()[..., None], self.logits)
        return logits.gather(-1, ids[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        finite = self.logits.clamp(min=novatorch.finfo(self.logits.dtype).min)  # 0 * -inf is NaN
        return -(finite * self.probs).sum(-1)


class OneHotCategorical(Categorical):
    """The same, with each class as a vector that has a 1 at its number."""

    support = constraints.one_hot

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self._event_shape = novatorch.Size([self._num_events])

    def _one_hot(self, ids: Tensor) -> Tensor:
        return F.one_hot(ids, self._num_events).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return self._one_hot(super().mode)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(super().sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of(value.argmax(-1))

    def _possible_values(self) -> Tensor:
        return self._one_hot(super()._possible_values())


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its `rsample` has the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
