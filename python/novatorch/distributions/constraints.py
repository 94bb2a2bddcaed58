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


class _Named(Constraint):
    """A set with no parameters. There is one object for each, which copies and pickles keep."""

    def __init__(
        self,
        description: str,
        event_dim: int,
        test: Callable[[Tensor], Tensor],
        whole: bool = False,
    ) -> None:
        self.description, self.event_dim, self.is_discrete = description, event_dim, whole
        self._test = test

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __reduce__(self) -> str:
        return next(name for name, value in globals().items() if value is self)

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


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).flatten(-2).all(-1)


def _is_root(x: Tensor) -> Tensor:
    return _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _has_unit_rows(x: Tensor) -> Tensor:
    return ((x.norm(dim=-1) - 1).abs() <= 10 * x.shape[-1] * novatorch.finfo(x.dtype).eps).all(-1)


def _is_simplex(x: Tensor) -> Tensor:
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-5)


dependent = _Dependent()
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0, 1)
boolean = integer_interval(0, 1)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
real = _Named("a number, not NaN", 0, lambda x: ~x.isnan())
real_vector = independent(real, 1)
simplex = _Named("0 or more, with a sum of 1", 1, _is_simplex)
one_hot = _Named("one 1 among zeros", 1, lambda x: _is_simplex(x) & (x.amax(-1) == 1), whole=True)
square = _Named("square", 2, _is_square)
symmetric = _Named("symmetric", 2, _is_symmetric)
positive_definite = _Named("symmetric and positive definite", 2, lambda x: _least_eigenvalue(x) > 0)
positive_semidefinite = _Named("positive semidefinite", 2, lambda x: _least_eigenvalue(x) >= 0)
lower_triangular = _Named("lower triangular", 2, _is_lower)
lower_cholesky = _Named("lower triangular, with a positive diagonal", 2, _is_root)
corr_cholesky = _Named(
    "the lower root of correlations", 2, lambda x: _is_root(x) & _has_unit_rows(x)
)

__all__ = [
    name
    for name, value in list(vars().items())
    if name[0] != "_" and getattr(value, "__module__", None) == __name__
]
