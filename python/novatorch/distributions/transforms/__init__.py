"""Functions with an inverse and a Jacobian, for TransformedDistribution."""

# mypy: implicit-reexport
# ruff: noqa: F401
from novatorch.distributions.transforms._base import (
    ComposeTransform,
    IndependentTransform,
    ReshapeTransform,
    Transform,
    _InverseTransform,
    identity_transform,
)
from novatorch.distributions.transforms._elementwise import (
    AbsTransform,
    AffineTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
)
from novatorch.distributions.transforms._joint import (
    CatTransform,
    CorrCholeskyTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
)

__all__ = [name for name in dir() if name.endswith("ransform") and name[0] != "_"]
