"""The distribution of the scatter matrix of normal vectors."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.gamma import Gamma
from novatorch.distributions.multivariate_normal import MultivariateNormal, matmul
from novatorch.distributions.utils import any_of


class Wishart(Distribution):
    """The sum of x @ x.T over `df` normal vectors x of mean 0, given as for MultivariateNormal."""

    has_rsample = True
    support = constraints.positive_definite

    def __init__(
        self,
        df: float | Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        given = next((x for x in matrices if x is not None), novatorch.empty(0, 0))
        size, df = given.shape[-1], novatorch.as_tensor(df, given.dtype, given.device)
        self._vectors = MultivariateNormal(
            given.new_zeros(*df.shape, size), *matrices, validate_args
        )
        self.df, self.scale_tril = df.expand(self._vectors.batch_shape), self._vectors.scale_tril
        if any_of(df <= size - 1):
            raise ValueError(f"Wishart: df must be more than {size - 1}, but is {df}")
        super().__init__(self.df.shape, (size, size), validate_args)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._vectors.covariance_matrix

    @property
    def precision_matrix(self) -> Tensor:
        return self._vectors.precision_matrix

    @property
    def mode(self) -> Tensor:
        factor = self.df - self.event_shape[0] - 1
        return factor.where(factor > 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        variances = self._vectors.variance
        products = variances[..., :, None] * variances[..., None, :]
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def _half_degrees(self) -> Tensor:
        """df / 2, (df - 1) / 2 and so on, one for each row."""
        return (self.df[..., None] - novatorch.arange(self.event_shape[0]).to(self.df)) / 2

    def _bartlett_sampling(self, sample_shape: Shape = ()) -> Tensor:
        """Bartlett's root has chi values on its diagonal, and normal ones below it."""
        diagonal = Gamma(self._half_degrees(), 0.5).rsample(sample_shape).sqrt()
        noise = diagonal.new_empty(self._extended_shape(sample_shape)).normal_()
        root = matmul(self.scale_tril, noise.tril(-1) + diagonal.diag_embed())
        return matmul(root, root.mT)

    rsample = _bartlett_sampling

    def _log_scale(self) -> Tensor:
        """Half the logarithm of the determinant of twice the covariance."""
        return (math.sqrt(2) * self.scale_tril.diagonal(0, -2, -1)).log().sum(-1)

    def _log_normalizer(self) -> Tensor:
        size = self.event_shape[0]
        log_gamma = (
            self._half_degrees().lgamma().sum(-1) + size * (size - 1) * math.log(math.pi) / 4
        )
        return self.df * self._log_scale() + log_gamma

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        root = novatorch.linalg.cholesky(value)
        tilt = (self.df - self.event_shape[0] - 1) * root.diagonal(0, -2, -1).log().sum(-1)
        return tilt - self._vectors._whitened_squares(root) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        size = self.event_shape[0]
        mean_log_root = self._half_degrees().digamma().sum(-1) / 2 + self._log_scale()
        return self._log_normalizer() - (self.df - size - 1) * mean_log_root + self.df * size / 2
