"""Invertible functions of each element, for TransformedDistribution."""

from __future__ import annotations

import math

from novatorch import Tensor
from novatorch.distributions.utils import broadcast_all, clamp_probs, sum_last
from novatorch.nn import functional as F


class Transform:
    """Subclasses define `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its last input, so inverting its last result is exact.
    """

    event_dim = 0  # how many last dimensions `log_abs_det_jacobian` sums over

    def __init__(self, cache_size: int = 0) -> None:
        self._cache_size = cache_size
        self._last: tuple[Tensor, Tensor] | None = None

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |dy / dx|."""
        raise NotImplementedError

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        self._last = (x, y) if self._cache_size else None
        return y

    def inv(self, y: Tensor) -> Tensor:
        """The input that gives y."""
        return self._last[0] if self._last and self._last[1] is y else self._inverse(y)


class AffineTransform(Transform):
    """loc + scale * x."""

    def __init__(
        self, loc: float | Tensor, scale: float | Tensor, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self.event_dim = loc, scale, event_dim

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class ExpTransform(Transform):
    """exp(x)."""

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """sigmoid(x)."""

    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        y = clamp_probs(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class TanhTransform(Transform):
    """tanh(x). Its result rounds to 1 early, so pass `cache_size=1`."""

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + F.logsigmoid(2 * x))
