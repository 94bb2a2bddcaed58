"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Shape
from novatorch.distributions.transforms._base import Transform, widened
from novatorch.distributions.transforms._elementwise import off_the_ends
from novatorch.distributions.utils import sum_last
from novatorch.nn import functional as F


class SoftmaxTransform(Transform):
    """softmax(x), which many inputs share."""

    domain, codomain, _settings = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _left_before(taken: Tensor) -> Tensor:
    """What is left of 1 before each share of the rest is taken, and after the last."""
    return F.pad((1 - taken).cumprod(-1), [1, 0], value=1)


class StickBreakingTransform(Transform):
    """From n numbers to n + 1 shares: each takes a part of the rest. Zeros give equal shares."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective, _settings = True, ()

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        return novatorch.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        taken = off_the_ends((x - self._offsets(x)).sigmoid())
        return F.pad(taken, [0, 1], value=1) * _left_before(taken)

    def _inverse(self, y: Tensor) -> Tensor:
        after = y.flip(-1).cumsum(-1).flip(-1)[..., 1:].clamp(min=novatorch.finfo(y.dtype).tiny)
        return y[..., :-1].log() - after.log() + self._offsets(after)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(Transform):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain = widened(constraints.real, 2)
    codomain: constraints.Constraint = constraints.lower_cholesky
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix that has that as its root."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        root = super()._call(x)
        return root @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(novatorch.linalg.cholesky(y))


def _below_diagonal(size: int, device: Any) -> Any:
    return ..., *novatorch.tril_indices(size, size, -1, device=device)


class CorrCholeskyTransform(Transform):
    """From n (n - 1) / 2 numbers to the root of a correlation matrix.

    Their tanh are the partial correlations, row by row.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective, _settings = True, ()

    def _call(self, x: Tensor) -> Tensor:
        partial, limit = x.new_zeros(self.forward_shape(x.shape)), 1 - novatorch.finfo(x.dtype).eps
        partial[_below_diagonal(partial.shape[-1], x.device)] = x.tanh().clamp(-limit, limit)
        diagonal = x.new_ones(partial.shape[-1]).diag()
        return (partial + diagonal) * _left_before(partial.square())[..., :-1].sqrt()

    @staticmethod
    def _lengths_left(y: Tensor) -> Tensor:
        """The length of each row from each place below the diagonal on."""
        return (
            y.square().flip(-1).cumsum(-1).flip(-1)[_below_diagonal(y.shape[-1], y.device)].sqrt()
        )

    def _inverse(self, y: Tensor) -> Tensor:
        return (y[_below_diagonal(y.shape[-1], y.device)] / self._lengths_left(y)).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._lengths_left(y).log() + 2 * (math.log(2) - x + F.logsigmoid(2 * x))).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        size = math.isqrt(2 * shape[-1]) + 1
        if size * (size - 1) != 2 * shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: {shape[-1]} values do not fill a triangle")
        return (*shape[:-1], size, size)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)


class CatTransform(Transform):
    """Each transform takes its own stretch of a dimension, by default of length 1."""

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim, self.lengths = list(tseq), dim, list(lengths or [1] * len(tseq))
        self.bijective = all(part.bijective for part in tseq)
        self.domain = constraints.cat([part.domain for part in tseq], dim, lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, lengths)

    def _pieces(self, *values: Tensor) -> Any:
        return zip(self.transforms, *(x.split(self.lengths, self.dim) for x in values), strict=True)

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return novatorch.cat(pieces, self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([part(piece) for part, piece in self._pieces(x)])

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([part.inv(piece) for part, piece in self._pieces(y)])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        slopes = [
            sum_last(part.log_abs_det_jacobian(*pair), self.event_dim - part.event_dim)
            for part, *pair in self._pieces(x, y)
        ]
        dim = self.dim % x.ndim
        return novatorch.cat(slopes, dim) if dim < x.ndim - self.event_dim else sum(slopes)


class StackTransform(CatTransform):
    """Each transform takes its own slice along a dimension."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, None, cache_size)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _pieces(self, *values: Tensor) -> Any:
        return zip(self.transforms, *(x.unbind(self.dim) for x in values), strict=True)

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return novatorch.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return self._joined(
            [part.log_abs_det_jacobian(*pair) for part, *pair in self._pieces(x, y)]
        )
