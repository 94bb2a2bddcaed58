"""A prior for correlations (Lewandowski, Kurowicka and Joe, 2009)."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.beta import Beta
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.utils import broadcast_all


class LKJCholesky(Distribution):
    """The lower root of correlations M, whose density follows det(M) ** (concentration - 1)."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: float | Tensor = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: got dim {dim}; pass 2 or more")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _lengths(self) -> Beta:
        """For each row after the first, the squared length of what lies left of the diagonal."""
        counts = novatorch.arange(1, self.dim).to(self.concentration)
        return Beta(counts / 2, self.concentration[..., None] + (self.dim - 1 - counts) / 2, False)

    @novatorch.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        squares = self._lengths().sample(sample_shape)[..., None]
        noise = squares.new_empty((*squares.shape[:-1], self.dim)).normal_().tril()
        rows = noise / noise.norm(dim=-1, keepdim=True) * squares.sqrt()
        left = novatorch.nn.functional.pad(rows, (0, 0, 1, 0))
        tiny = novatorch.finfo(left.dtype).tiny
        return left + (1 - left.square().sum(-1)).clamp(min=tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        lengths = self._lengths()
        a, b = lengths.concentration1, lengths.concentration0
        log_volumes = a * math.log(math.pi) + b.lgamma() - (a + b).lgamma()
        return (2 * (b - 1) * value.diagonal(0, -2, -1)[..., 1:].log() - log_volumes).sum(-1)
