"""Transforms of each element."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.transforms._base import Transform, widened
from novatorch.distributions.utils import broadcast_all, sum_last
from novatorch.nn import functional as F


class _Rising(Transform):
    """A bijection of each element."""

    bijective, sign = True, 1

    def __init_subclass__(cls) -> None:
        """Only this file's own classes are known to have no settings but those that they name."""
        super().__init_subclass__()
        cls._settings = vars(cls).get("_settings", () if cls.__module__ == __name__ else None)


class _Broadcasting(_Rising):
    """Its settings may be tensors, which broadcast with the input."""

    def forward_shape(self, shape: Shape) -> Shape:
        settings = (getattr(self, name, None) for name in ("loc", "scale", "exponent"))
        return novatorch.broadcast_shapes(shape, *(getattr(x, "shape", ()) for x in settings))

    inverse_shape = forward_shape


class AffineTransform(_Broadcasting):
    """loc + scale * x."""

    _settings = "loc", "scale"

    def __init__(
        self, loc: float | Tensor, scale: float | Tensor, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:  # type: ignore[override]
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class PowerTransform(_Broadcasting):
    """x ** exponent."""

    domain = codomain = constraints.positive
    _settings = ("exponent",)

    def __init__(self, exponent: float | Tensor, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:  # type: ignore[override]
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class ExpTransform(_Rising):
    """exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def off_the_ends(shares: Tensor) -> Tensor:
    limits = novatorch.finfo(shares.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Rising):
    """sigmoid(x), which is kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return off_the_ends(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        y = off_the_ends(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Rising):
    """log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Rising):
    """tanh(x). Its result rounds to 1 early, so pass `cache_size=1`."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + F.logsigmoid(2 * x))


class CumulativeDistributionTransform(_Rising):
    """A distribution's `cdf`."""

    codomain = constraints.unit_interval
    _settings = ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(Transform):
    """|x|. Its inverse is the positive root."""

    codomain, _settings = constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y
