"""The normal distribution of vectors."""

from __future__ import annotations

import novatorch
from novatorch import Tensor
from novatorch._core._precision import in_float32
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.normal import LOG_SQRT_2PI
from novatorch.distributions.utils import lazy_property

# A covariance that autocast had rounded might no longer be positive-definite.
matmul = in_float32(novatorch.matmul)


class MultivariateNormal(Distribution):
    """Give the covariance, its inverse, or its lower triangular root."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real_vector}
    support = constraints.real_vector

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
        if loc.ndim < 1 or given[0].ndim < 2:
            raise ValueError("MultivariateNormal: pass loc as [..., n] and a matrix [..., n, n]")
        if validate_args is not None:
            self._validate_args = validate_args
        if scale_tril is None:
            name = "covariance_matrix" if precision_matrix is None else "precision_matrix"
            self._check(name, given[0], constraints.positive_definite)
        else:
            self._check("scale_tril", scale_tril, constraints.lower_cholesky)
        if precision_matrix is not None:
            # Factorising in reverse order gives the inverse of the covariance's lower root.
            inverse = novatorch.linalg.cholesky(precision_matrix.flip(-2, -1)).flip(-2, -1).mT
            identity = novatorch.eye(inverse.shape[-1], dtype=loc.dtype, device=loc.device)
            scale_tril = novatorch.linalg.solve_triangular(inverse, identity, upper=False)
        root = novatorch.linalg.cholesky(given[0]) if scale_tril is None else scale_tril
        batch_shape = novatorch.broadcast_shapes(loc.shape[:-1], root.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        self._unbroadcasted_scale_tril = root.expand(*batch_shape, -1, -1)  # subclasses supply it
        super().__init__(batch_shape, loc.shape[-1:], validate_args)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def covariance_matrix(self) -> Tensor:
        return matmul(self.scale_tril, self.scale_tril.mT)

    @property
    def precision_matrix(self) -> Tensor:
        return novatorch.linalg.inv(self.covariance_matrix)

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

    def _precision_diagonal(self) -> Tensor:
        return self.precision_matrix.diagonal(0, -2, -1)

    def _log_normalizer(self) -> Tensor:
        return (self.scale_tril.diagonal(0, -2, -1).log() + LOG_SQRT_2PI).sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + matmul(self.scale_tril, noise[..., None])[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -0.5 * self._whitened_squares((value - self.loc)[..., None]) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return 0.5 * self.event_shape[0] + self._log_normalizer()


class LowRankMultivariateNormal(Distribution):
    """Its covariance is cov_factor @ cov_factor.T + diag(cov_diag), which it need not form."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real_vector, "cov_diag": constraints.positive}
    support = constraints.real_vector

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if loc.ndim < 1 or (cov_factor.shape[-2:-1], cov_diag.shape[-1:]) != (loc.shape[-1:],) * 2:
            raise ValueError(
                "LowRankMultivariateNormal: pass loc and cov_diag as [..., n], and cov_factor as "
                "[..., n, rank]"
            )
        self.loc, self.cov_diag, _ = novatorch.broadcast_tensors(loc, cov_diag, cov_factor[..., 0])
        self.cov_factor = cov_factor.expand(*self.loc.shape, -1)
        super().__init__(self.loc.shape[:-1], self.loc.shape[-1:], validate_args)
        # By Woodbury's identity, a matrix with a side of the rank stands in for the covariance.
        inner = matmul(cov_factor.mT / cov_diag[..., None, :], cov_factor)
        root = novatorch.linalg.cholesky(inner + inner.new_ones(inner.shape[-1]).diag())
        self._root = root.expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def covariance_matrix(self) -> Tensor:
        return matmul(self.cov_factor, self.cov_factor.mT) + self.cov_diag.diag_embed()

    precision_matrix = MultivariateNormal.precision_matrix

    @property
    def scale_tril(self) -> Tensor:
        return novatorch.linalg.cholesky(self.covariance_matrix)

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    def _explained(self, scaled: Tensor) -> Tensor:
        return novatorch.linalg.solve_triangular(self._root, scaled, upper=False).square().sum(-2)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        scaled = columns / self.cov_diag[..., None]
        explained = self._explained(matmul(self.cov_factor.mT, scaled))
        return ((columns * scaled).sum(-2) - explained).sum(-1)

    def _precision_diagonal(self) -> Tensor:
        return 1 / self.cov_diag - self._explained(self.cov_factor.mT / self.cov_diag[..., None, :])

    def _log_normalizer(self) -> Tensor:
        own = (self.cov_diag.log() / 2 + LOG_SQRT_2PI).sum(-1)
        return own + self._root.diagonal(0, -2, -1).log().sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = self.loc.new_empty((*shape[:-1], self.cov_factor.shape[-1], 1)).normal_()
        own = self.cov_diag.sqrt() * self.loc.new_empty(shape).normal_()
        return self.loc + matmul(self.cov_factor, shared)[..., 0] + own

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -0.5 * self._whitened_squares((value - self.loc)[..., None]) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return 0.5 * self.event_shape[0] + self._log_normalizer()
