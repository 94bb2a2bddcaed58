"""The sets in which a distribution's parameters and values must lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributions.utils import any_of

Bound = float | Tensor


class Constraint:
    """`check(value)` tells which values lie in the set. Each has `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Dependent(Constraint):
    """Stands for a set that only an instance of a distribution knows."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **facts: Any) -> _Dependent:
        return _Dependent(**facts)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked; ask an instance for its own")


class dependent_property(property, _Dependent):
    """A property that gives a constraint, and on its class is a dependent one."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **facts: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **facts)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Any) -> bool:
    """Whether it only stands for a set."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """Takes more of the last dimensions as one value."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        verdicts, dims = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if verdicts.ndim < dims:
            raise ValueError(
                f"got a value {list(value.shape)}; it needs {self.event_dim} dimensions"
            )
        return verdicts.flatten(-dims).all(-1) if dims else verdicts

    def __repr__(self) -> str:
        return repr(self.base_constraint)


class MixtureSameFamilyConstraint(Constraint):
    """Holds for every component of a mixture, which are the last batch dimension of the base."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return repr(self.base_constraint)


class interval(Constraint):
    """From one bound to the other, both included."""

    def __init__(self, lower_bound: Bound, upper_bound: Bound) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)

    def __repr__(self) -> str:
        return f"from {self.lower_bound} to {self.upper_bound}"


class half_open_interval(interval):
    """The upper bound is left out."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The whole numbers from one bound to the other."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)

    def __repr__(self) -> str:
        return f"whole, {super().__repr__()}"


class greater_than_eq(Constraint):
    """From a bound up."""

    def __init__(self, lower_bound: Bound) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound

    def __repr__(self) -> str:
        return f"{self.lower_bound} or more"


class greater_than(greater_than_eq):
    """Above a bound."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound

    def __repr__(self) -> str:
        return "positive" if self is positive else f"more than {self.lower_bound}"


class less_than(Constraint):
    """Below a bound."""

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound

    def __repr__(self) -> str:
        return f"less than {self.upper_bound}"


class multinomial(Constraint):
    """Counts whose sum is at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)

    def __repr__(self) -> str:
        return f"counts with a sum of at most {self.upper_bound}"


class cat(Constraint):
    """Each constraint holds for its own stretch of a dimension, by default of length 1."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim, self.lengths = list(cseq), dim, list(lengths or [1] * len(cseq))
        self.is_discrete = any(part.is_discrete for part in cseq)
        self.event_dim = max(part.event_dim for part in cseq)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return novatorch.cat([part.check(values) for part, values in pairs], self.dim)


class stack(cat):
    """Each constraint holds for its own slice along a dimension."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        super().__init__(cseq, dim)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return novatorch.stack([part.check(values) for part, values in pairs], self.dim)


class _Described(Constraint):
    """A set with no parameters. Libraries derive their own from these classes."""

    description: str

    def __repr__(self) -> str:
        return self.description


def _is_square(x: Tensor) -> Tensor:
    return x.new_full(x.shape[:-2], x.shape[-1] == x.shape[-2], dtype=novatorch.bool)


def _is_symmetric(x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2]:
        return _is_square(x)
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1)


def _least_eigenvalue(x: Tensor) -> Tensor:
    """Or -1, for a matrix that is not symmetric."""
    is_symmetric = _is_symmetric(x) & x.isfinite().flatten(-2).all(-1)
    if not any_of(is_symmetric):
        return x.new_full(x.shape[:-2], -1)
    values = novatorch.linalg.eigvalsh(x.detach().where(is_symmetric[..., None, None], 0))
    return values[..., 0].where(is_symmetric, -1)


class _Real(_Described):
    description = "a number, not NaN"

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _Simplex(_Described):
    description = "0 or more, with a sum of 1"
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-5)


class _OneHot(_Simplex):
    description = "one 1 among zeros"
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.amax(-1) == 1)


class _Square(_Described):
    description = "square"
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _is_square(value)


class _Symmetric(_Square):
    description = "symmetric"

    def check(self, value: Tensor) -> Tensor:
        return _is_symmetric(value)


class _PositiveDefinite(_Symmetric):
    description = "symmetric and positive definite"

    def check(self, value: Tensor) -> Tensor:
        return _least_eigenvalue(value) > 0


class _PositiveSemidefinite(_Symmetric):
    description = "positive semidefinite"

    def check(self, value: Tensor) -> Tensor:
        return _least_eigenvalue(value) >= 0


class _LowerTriangular(_Described):
    description = "lower triangular"
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    description = "lower triangular, with a positive diagonal"

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    description = "the lower root of correlations"

    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * novatorch.finfo(value.dtype).eps
        return super().check(value) & ((value.norm(dim=-1) - 1).abs() <= tolerance).all(-1)


dependent = _Dependent()
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0, 1)
boolean = integer_interval(0, 1)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
real, simplex, one_hot = _Real(), _Simplex(), _OneHot()
real_vector = independent(real, 1)
square, symmetric = _Square(), _Symmetric()
positive_definite, positive_semidefinite = _PositiveDefinite(), _PositiveSemidefinite()
lower_triangular, lower_cholesky = _LowerTriangular(), _LowerCholesky()
corr_cholesky = _CorrCholesky()

__all__ = [
    name
    for name, value in list(vars().items())
    if name[0] != "_" and getattr(value, "__module__", None) == __name__
]
