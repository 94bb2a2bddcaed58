"""The distribution of a function of a random value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._compat.missing import answer_in
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.independent import Independent
from novatorch.distributions.transforms._base import ComposeTransform, Transform, widened
from novatorch.distributions.utils import sum_last


class TransformedDistribution(Distribution):
    """Samples of the base distribution, passed through the transforms in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        base, whole = base_distribution, ComposeTransform(self.transforms)
        own_dims, taken_dims = len(base.event_shape), whole.domain.event_dim
        if len(base._extended_shape()) < taken_dims:
            raise ValueError(f"TransformedDistribution: the base needs {taken_dims} dimensions")
        shape = whole.forward_shape(base._extended_shape())
        # Where a transform broadcasts beyond the base's shape, each element gets its own draw.
        if tuple(drawn := whole.inverse_shape(shape)) != base._extended_shape():
            base = base.expand(drawn[: len(drawn) - own_dims])
        self.base_dist = Independent(base, taken_dims - own_dims) if taken_dims > own_dims else base
        batch_dims = len(self.base_dist.batch_shape)
        super().__init__(shape[:batch_dims], shape[batch_dims:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self.event_shape))

    def _transform(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with novatorch.no_grad():
            return self._transform(self.base_dist.sample(sample_shape)).detach()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._transform(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        stretch: Tensor | int = 0
        dims = len(self.event_shape)
        for transform in reversed(self.transforms):
            result, value = value, transform.inv(value)
            slopes = transform.log_abs_det_jacobian(value, result)
            stretch = stretch + sum_last(slopes, dims - transform.codomain.event_dim)
            dims += transform.domain.event_dim - transform.codomain.event_dim
        return self.base_dist.log_prob(value) - stretch

    def _oriented(self, shares: Tensor) -> Tensor:
        """A falling function swaps what lies below a value with what lies above."""
        sign = ComposeTransform(self.transforms).sign
        return shares.where(novatorch.as_tensor(sign, device=shares.device) > 0, 1 - shares)

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transform(self.base_dist.icdf(self._oriented(value)))


answer_in(__name__)
