"""The distribution of the scatter matrix of normal vectors."""

from __future__ import annotations

import math

import novatorch
from novatorch import Tensor
from novatorch.distributions import constraints
from novatorch.distributions.distribution import Distribution, Shape
from novatorch.distributions.gamma import Gamma
from novatorch.distributions.multivariate_normal import MultivariateNormal, matmul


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
        self._vectors = MultivariateNormal(given.new_zeros(*df.shape, size), *matrices)
        self.df, self.scale_tril = df.expand(self._vectors.batch_shape), self._vectors.scale_tril
        if (df <= size - 1).any():
            raise ValueError(f"Wishart: df must be more than {size - 1}, but is {df}")
        super().__init__(self.df.shape, (size, size), validate_args)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._vectors.covariance_matrix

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

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        size, root = self.event_shape[0], novatorch.linalg.cholesky(value)
        log_root, log_scale = (x.diagonal(0, -2, -1).log().sum(-1) for x in (root, self.scale_tril))
        log_gamma = self._half_degrees().lgamma().sum(-1) + size * (size - 1) / 4 * math.log(
            math.pi
        )
        normalizer = self.df * (size * math.log(2) / 2 + log_scale) + log_gamma
        trace = self._vectors._whitened_squares(root)
        return (self.df - size - 1) * log_root - trace / 2 - normalizer
