"""The normal distribution."""

from __future__ import annotations

import math

from novatorch import _C, Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import broadcast_all

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Normal(Distribution):
    """With the mean `loc` and the standard deviation `scale`."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: float | Tensor, scale: float | Tensor, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return (
            self.loc + self.scale * self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return _C.evaluate(
            "-0.5 * square((x - loc) / scale) - log(scale) - c",
            "x loc scale c",
            [value, self.loc, self.scale, LOG_SQRT_2PI],
        )

    def cdf(self, value: Tensor) -> Tensor:
        return _C.evaluate("ndtr((x - loc) / scale)", "x loc scale", [value, self.loc, self.scale])

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return 0.5 + LOG_SQRT_2PI + self.scale.log()
