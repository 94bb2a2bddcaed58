"""Mixtures."""

from __future__ import annotations

from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.categorical import Categorical
from novatorch.distributions.distribution import Distribution, Shape


class MixtureSameFamily(Distribution):
    """A draw from one of the components, which are the last batch dimension, picked by chance."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not (
            isinstance(mixture_distribution, Categorical)
            and isinstance(component_distribution, Distribution)
        ):
            raise ValueError("MixtureSameFamily: pass a Categorical, and a batch of distributions")
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution
        shape, count = component_distribution.batch_shape, mixture_distribution.logits.size(-1)
        if shape[-1:] != (count,):
            raise ValueError(f"MixtureSameFamily: got {count} weights for a batch {list(shape)}")
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)
        self._dim = -1 - len(self.event_shape)  # of the components, in their samples

    @property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _over_events(self, x: Tensor) -> Tensor:
        return x.reshape((*x.shape, *[1] * len(self.event_shape)))

    def _average(self, x: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * x).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(
            parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)).square()
        )

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.mixture_distribution.probs.detach().expand((*self.batch_shape, -1))
        picks = self._over_events(
            Categorical(probs, validate_args=False).sample(sample_shape)[..., None]
        )
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(picks, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits).logsumexp(-1)
