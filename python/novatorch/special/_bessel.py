"""Bessel's and Airy's functions, in float64 and with no gradient.

Near 0 each is its power series. Further out, those that oscillate are Hankel's asymptotic series,
and those that decay are an integral. The formulas are in chapters 9 and 10 of NIST's DLMF.
"""

from __future__ import annotations

import itertools
import math
import operator

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.special._series import in_float64, polynomial

_TERMS = 36
_HANKEL_FROM = 12.5  # where the errors of the two series meet, at about 1e-11
_INTEGRAL_FROM = 2
_DIGAMMA = list(
    itertools.accumulate((1 / k for k in range(1, _TERMS + 1)), initial=-0.5772156649015329)
)


def _power_series(x: Tensor, order: int, sign: int) -> tuple[Tensor, Tensor]:
    """J with a negative `sign` or else I, and the series that Y or K has in the same place."""
    plain = [1 / math.factorial(k) / math.factorial(k + order) for k in range(_TERMS)]
    weighted = [c * (_DIGAMMA[k] + _DIGAMMA[k + order]) / 2 for k, c in enumerate(plain)]
    first, second = (
        polynomial(sign * x * x / 4, each) * (x / 2) ** order for each in (plain, weighted)
    )
    return first, (x / 2).log() * first - second


def _hankel(x: Tensor, order: float, phase: float) -> Tensor:
    """The wave cos(x - phase) / sqrt(x), as a Bessel function of that order bends it."""
    ratios = ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 24))
    terms = list(itertools.accumulate(ratios, operator.mul, initial=1.0))
    even, odd = (polynomial(-1 / (x * x), terms[start::2]) for start in (0, 1))
    return (even * (x - phase).cos() - odd / x * (x - phase).sin()) * (2 / math.pi / x).sqrt()


def _oscillating(x: Tensor, order: int, kind: int) -> Tensor:
    """J for kind 0, and Y for kind 1."""
    first, second = _power_series(x, order, -1)
    far = _hankel(x.abs(), order, (order + kind + 0.5) * math.pi / 2)
    if kind == 0:
        return first.where(x.abs() < _HANKEL_FROM, far * x.sign() ** order)
    near = 2 / math.pi * (second - order / x)
    return near.where(x < _HANKEL_FROM, far).masked_fill(x == 0, -math.inf)


def _decaying_integral(x: Tensor, order: float) -> Tensor:
    """exp(x) K(x) by the trapezoid rule, with x (cosh(t) - 1) = u^2 in DLMF 10.32.9."""
    step, total = 0.3, _C.zeros_like(x)
    term = "total + weight * cosh(2 * order * asinh(u * rsqrt(2 * x))) * rsqrt(u * u + 2 * x)"
    for k in range(22):
        weight = (2 if k else 1) * step * math.exp(-((k * step) ** 2))
        total = _C.evaluate(term, "total x u weight order", [total, x, k * step, weight, order])
    return total


def _scaled_decaying(x: Tensor, order: int) -> Tensor:
    second = _power_series(x, order, 1)[1]
    near = (second + 1 / x if order else -second) * x.exp()
    return near.where(x < _INTEGRAL_FROM, _decaying_integral(x, order)).masked_fill(
        x == 0, math.inf
    )


@in_float64
def bessel_j0(input: Tensor) -> Tensor:
    """The Bessel function of the first kind and of order 0."""
    return _oscillating(input.detach(), 0, kind=0)


@in_float64
def bessel_j1(input: Tensor) -> Tensor:
    """The Bessel function of the first kind and of order 1."""
    return _oscillating(input.detach(), 1, kind=0)


@in_float64
def bessel_y0(input: Tensor) -> Tensor:
    """The Bessel function of the second kind and of order 0."""
    return _oscillating(input.detach(), 0, kind=1)


@in_float64
def bessel_y1(input: Tensor) -> Tensor:
    """The Bessel function of the second kind and of order 1."""
    return _oscillating(input.detach(), 1, kind=1)


@in_float64
def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """exp(x) * modified_bessel_k0(x), which does not underflow."""
    return _scaled_decaying(input.detach(), 0)


@in_float64
def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """exp(x) * modified_bessel_k1(x), which does not underflow."""
    return _scaled_decaying(input.detach(), 1)


@in_float64
def modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and of order 0."""
    return _scaled_decaying(input.detach(), 0) * (-input.detach()).exp()


@in_float64
def modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and of order 1."""
    return _scaled_decaying(input.detach(), 1) * (-input.detach()).exp()


@in_float64
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """sin(x) / x."""
    return _C.evaluate("x == 0 ? 1 : isinf(x) ? 0 : sin(x) / x", "x", [input.detach()])


@in_float64
def airy_ai(input: Tensor) -> Tensor:
    """Airy's function of the first kind."""
    x = input.detach()
    size, zeta = x.abs(), 2 / 3 * x.abs() ** 1.5

    def series(shift: int) -> Tensor:
        ratios = (1 / (3 * k * (3 * k + shift)) for k in range(1, _TERMS))
        return polynomial(x**3, list(itertools.accumulate(ratios, operator.mul, initial=1.0)))

    near = series(-1) / (3 ** (2 / 3) * math.gamma(2 / 3)) - x * series(1) / (
        3 ** (1 / 3) * math.gamma(1 / 3)
    )
    left = _hankel(zeta, 1 / 3, math.pi / 4)
    right = _decaying_integral(zeta, 1 / 3) * (-zeta).exp() / math.pi
    is_near = (zeta < _HANKEL_FROM).where(x < 0, zeta < _INTEGRAL_FROM)
    return near.where(is_near, left.where(x < 0, right) * (size / 3).sqrt())
