"""The sets in which a distribution's parameters and values must lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from novatorch import Tensor


@dataclass(frozen=True, repr=False)
class Constraint:
    """`check(value)` tells, element by element, whether the value lies in the set."""

    description: str
    check: Callable[[Tensor], Tensor]

    def __repr__(self) -> str:
        return self.description


def interval(lower_bound: float | Tensor, upper_bound: float | Tensor) -> Constraint:
    """From one bound to the other, both included."""
    return Constraint("within its bounds", lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: int, upper_bound: int | Tensor) -> Constraint:
    """The whole numbers from one bound to the other."""
    inside = interval(lower_bound, upper_bound).check
    return Constraint(
        f"whole, from {lower_bound} to {upper_bound}", lambda x: inside(x) & (x % 1 == 0)
    )


def _has_cholesky(matrix: Tensor) -> bool:
    try:
        matrix.cholesky()
    except RuntimeError:
        return False
    return True


def _is_positive_definite(x: Tensor) -> Tensor:
    is_symmetric = x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1)
    verdicts = [_has_cholesky(matrix) for matrix in x.detach().reshape(-1, *x.shape[-2:])]
    return is_symmetric & is_symmetric.new_tensor(verdicts).view(x.shape[:-2])


real = Constraint("a number, not NaN", lambda x: ~x.isnan())
positive = Constraint("positive", lambda x: x > 0)
nonnegative = Constraint("0 or more", lambda x: x >= 0)
nonnegative_integer = Constraint("whole, and 0 or more", lambda x: (x >= 0) & (x % 1 == 0))
unit_interval = Constraint("from 0 to 1", interval(0, 1).check)
boolean = integer_interval(0, 1)
simplex = Constraint(
    "0 or more, with a sum of 1", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-5)
)
positive_definite = Constraint("symmetric and positive definite", _is_positive_definite)
