"""Probability distributions, with PyTorch's names."""

# ruff: noqa: F401
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.distributions import (
    categorical,
    constraints,
    counts,
    derived,
    distribution,
    gamma,
    kl,
    location_scale,
    multivariate_normal,
    relaxed,
    transformed_distribution,
    transforms,
)
from novatorch.distributions.bernoulli import Bernoulli
from novatorch.distributions.beta import Beta
from novatorch.distributions.categorical import (
    Categorical,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from novatorch.distributions.constraint_registry import biject_to, transform_to
from novatorch.distributions.continuous_bernoulli import ContinuousBernoulli
from novatorch.distributions.counts import (
    Binomial,
    Geometric,
    Multinomial,
    NegativeBinomial,
    Poisson,
)
from novatorch.distributions.derived import (
    FisherSnedecor,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from novatorch.distributions.distribution import Distribution, ExponentialFamily
from novatorch.distributions.gamma import Chi2, Dirichlet, Exponential, Gamma
from novatorch.distributions.independent import Independent
from novatorch.distributions.kl import kl_divergence, register_kl
from novatorch.distributions.lkj_cholesky import LKJCholesky
from novatorch.distributions.location_scale import (
    Cauchy,
    GeneralizedPareto,
    Gumbel,
    Laplace,
    StudentT,
)
from novatorch.distributions.mixture_same_family import MixtureSameFamily
from novatorch.distributions.multivariate_normal import (
    LowRankMultivariateNormal,
    MultivariateNormal,
)
from novatorch.distributions.normal import Normal
from novatorch.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from novatorch.distributions.transformed_distribution import TransformedDistribution
from novatorch.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from novatorch.distributions.uniform import Uniform
from novatorch.distributions.von_mises import VonMises
from novatorch.distributions.wishart import Wishart

_also_import_as(categorical, __name__, "one_hot_categorical")
_also_import_as(
    counts, __name__, "binomial", "geometric", "multinomial", "negative_binomial", "poisson"
)
_also_import_as(gamma, __name__, "chi2", "dirichlet", "exponential")
_also_import_as(
    location_scale, __name__, "cauchy", "generalized_pareto", "gumbel", "laplace", "studentT"
)
_also_import_as(relaxed, __name__, "relaxed_bernoulli", "relaxed_categorical")
_also_import_as(derived, __name__, "fishersnedecor", "half_cauchy", "half_normal", "inverse_gamma")
_also_import_as(
    derived, __name__, "kumaraswamy", "log_normal", "logistic_normal", "pareto", "weibull"
)
_also_import_as(distribution, __name__, "exp_family")
_also_import_as(multivariate_normal, __name__, "lowrank_multivariate_normal")
