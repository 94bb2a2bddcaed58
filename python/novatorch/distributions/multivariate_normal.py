"""The normal distribution of vectors."""

from __future__ import annotations

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.normal import LOG_SQRT_2PI


class MultivariateNormal(Distribution):
    """Give the covariance, its inverse, or its lower triangular root."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real}
    support = constraints.real

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError(
                "give exactly one of covariance_matrix, precision_matrix and scale_tril"
            )
        if precision_matrix is not None:
            # Factorising in reverse order gives the inverse of the covariance's lower root.
            inverse = novatorch.linalg.cholesky(precision_matrix.flip(-2, -1)).flip(-2, -1).mT
            identity = novatorch.eye(inverse.shape[-1], dtype=loc.dtype, device=loc.device)
            scale_tril = novatorch.linalg.solve_triangular(inverse, identity, upper=False)
        root = novatorch.linalg.cholesky(given[0]) if scale_tril is None else scale_tril
        batch_shape = novatorch.broadcast_shapes(loc.shape[:-1], root.shape[:-2])
        self.loc, self.scale_tril = loc.expand(*batch_shape, -1), root.expand(*batch_shape, -1, -1)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared Mahalanobis lengths."""
        return (
            novatorch.linalg.solve_triangular(self.scale_tril, columns, upper=False)
            .square()
            .sum((-2, -1))
        )

    def _log_normalizer(self) -> Tensor:
        return (self.scale_tril.diagonal(0, -2, -1).log() + LOG_SQRT_2PI).sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (self.scale_tril @ noise[..., None])[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -0.5 * self._whitened_squares((value - self.loc)[..., None]) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return 0.5 * self.event_shape[0] + self._log_normalizer()
