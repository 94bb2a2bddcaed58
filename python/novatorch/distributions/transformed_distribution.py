"""The distribution of a function of a random value."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import novatorch
from novatorch import Tensor
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.gamma import Exponential
from novatorch.distributions.normal import Normal
from novatorch.distributions.transforms import AffineTransform, ExpTransform, Transform
from novatorch.distributions.utils import broadcast_all, sum_last


class TransformedDistribution(Distribution):
    """Samples of the base distribution, passed through the transforms in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        event_shape = base_distribution.event_shape
        shape = novatorch.broadcast_shapes(
            (*base_distribution.batch_shape, *event_shape),
            *(
                parameter.shape
                for transform in self.transforms
                if isinstance(transform, AffineTransform)
                for parameter in (transform.loc, transform.scale)
                if isinstance(parameter, Tensor)
            ),
        )
        event_dims = max([len(event_shape), *(step.event_dim for step in self.transforms)])
        batch_dims = len(shape) - event_dims
        super().__init__(shape[:batch_dims], shape[batch_dims:], validate_args)

    def _transform(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def _draw(self, draw: Callable[[Shape], Tensor], sample_shape: Shape) -> Tensor:
        """Where a transform broadcasts beyond the base's shape, each element gets its own draw."""
        base = (*self.base_dist.batch_shape, *self.base_dist.event_shape)
        whole = (*self.batch_shape, *self.event_shape)
        extra = whole[: len(whole) - len(base)]
        if whole[len(extra) :] != base:
            raise NotImplementedError(
                f"TransformedDistribution: a transform stretches the base's shape {base}; "
                "give the base's parameters the full shape"
            )
        return self._transform(draw((*sample_shape, *extra)))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with novatorch.no_grad():
            return self._draw(self.base_dist.sample, sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(self.base_dist.rsample, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        stretch: Tensor | int = 0
        event_dims = len(self.event_shape)
        for transform in reversed(self.transforms):
            result, value = value, transform.inv(value)
            slopes = transform.log_abs_det_jacobian(value, result)
            stretch = stretch + sum_last(slopes, event_dims - transform.event_dim)
        base = self.base_dist
        return sum_last(base.log_prob(value), event_dims - len(base.event_shape)) - stretch


class LogNormal(TransformedDistribution):
    """A value whose logarithm is normal."""

    def __init__(
        self, loc: float | Tensor, scale: float | Tensor, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Pareto(TransformedDistribution):
    """From `scale` up, with a tail that falls as the power `alpha`."""

    def __init__(
        self, scale: float | Tensor, alpha: float | Tensor, validate_args: bool | None = None
    ) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args), steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha
