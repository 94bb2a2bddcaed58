"""The distribution of a coin."""

from __future__ import annotations

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import broadcast_all, lazy_property, probs_to_logits
from novatorch.nn import functional as F


class Trials(Distribution):
    """About trials that each succeed with the probability `probs`, or sigmoid(`logits`)."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: float | Tensor | None = None,
        logits: float | Tensor | None = None,
        validate_args: bool | None = None,
        _batch_shape: Shape = (),
    ) -> None:
        if probs is not None and logits is None:
            (self.probs,) = (given,) = broadcast_all(probs)
        elif logits is not None and probs is None:
            (self.logits,) = (given,) = broadcast_all(logits)
        else:
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        super().__init__(novatorch.broadcast_shapes(given.shape, _batch_shape), (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> novatorch.Size:
        return self.batch_shape


class Bernoulli(Trials):
    """1 with the probability `probs`, or sigmoid(`logits`), and otherwise 0."""

    support, has_enumerate_support = constraints.boolean, True

    def _possible_values(self) -> Tensor:
        return self.probs.new_tensor([0, 1])

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, novatorch.nan)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logits, value = broadcast_all(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
