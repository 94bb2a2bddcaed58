"""The distribution of an angle."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor, special
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import any_of, broadcast_all


class VonMises(Distribution):
    """Around `loc`, in radians. With a great `concentration` it is normal, of that precision."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: float | Tensor, concentration: float | Tensor, validate_args: bool | None = None
    ) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        """The circular one: 1 less the mean cosine of the distance from `loc`."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    @novatorch.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution. It is in [-pi, pi)."""
        k = self.concentration.double().clamp(min=1e-12).expand(self._extended_shape(sample_shape))
        peak = (1 + (1 + 4 * k * k).sqrt()) / (2 * k)
        angles = novatorch.full_like(k, math.nan)
        while any_of(pending := angles.isnan() & k.isfinite()):
            turn = math.pi * (2 * novatorch.rand_like(k) - 1)
            cosine = ((1 + peak * turn.cos()) / (peak + turn.cos())).clamp(-1, 1)
            gap = k * (peak - cosine)
            accepted = (gap / novatorch.rand_like(k)).log() + 1 >= gap
            angles = (turn.sign() * cosine.acos()).where(pending & accepted, angles)
        return ((angles + self.loc + math.pi) % (2 * math.pi) - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        height = -2 * self.concentration * ((value - self.loc) / 2).sin().square()
        return height - (2 * math.pi * special.i0e(self.concentration)).log()
