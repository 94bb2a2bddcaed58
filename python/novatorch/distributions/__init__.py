"""Probability distributions, with PyTorch's names."""

# ruff: noqa: F401
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.distributions import (
    categorical,
    constraints,
    counts,
    gamma,
    kl,
    location_scale,
    relaxed,
    transformed_distribution,
    transforms,
)
from novatorch.distributions.bernoulli import Bernoulli
from novatorch.distributions.beta import Beta
from novatorch.distributions.categorical import Categorical, OneHotCategorical
from novatorch.distributions.counts import (
    Binomial,
    Geometric,
    Multinomial,
    NegativeBinomial,
    Poisson,
)
from novatorch.distributions.distribution import Distribution
from novatorch.distributions.gamma import Dirichlet, Exponential, Gamma
from novatorch.distributions.independent import Independent
from novatorch.distributions.kl import kl_divergence, register_kl
from novatorch.distributions.location_scale import Cauchy, Gumbel, Laplace, StudentT
from novatorch.distributions.mixture_same_family import MixtureSameFamily
from novatorch.distributions.multivariate_normal import MultivariateNormal
from novatorch.distributions.normal import Normal
from novatorch.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from novatorch.distributions.transformed_distribution import (
    LogNormal,
    Pareto,
    TransformedDistribution,
)
from novatorch.distributions.transforms import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
)
from novatorch.distributions.uniform import Uniform
from novatorch.distributions.wishart import Wishart

_also_import_as(categorical, __name__, "one_hot_categorical")
_also_import_as(
    counts, __name__, "binomial", "geometric", "multinomial", "negative_binomial", "poisson"
)
_also_import_as(gamma, __name__, "dirichlet", "exponential")
_also_import_as(location_scale, __name__, "cauchy", "gumbel", "laplace", "studentT")
_also_import_as(relaxed, __name__, "relaxed_bernoulli", "relaxed_categorical")
_also_import_as(transformed_distribution, __name__, "log_normal", "pareto")
