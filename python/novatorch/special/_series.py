"""Special functions that are summed from series or continued fractions, in float64."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.autograd import Function

Operand = Tensor | float
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510  # B2, B4, ...


def in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function gets broadcast float64 tensors, and its result takes the operands' dtype."""

    @functools.wraps(function)
    def widened(*args: Operand, **kwargs: Operand) -> Tensor:
        operands = [*args, *kwargs.values()]
        like = max((x for x in operands if isinstance(x, Tensor)), key=Tensor.dim, default=None)
        if like is None:
            raise TypeError(f"{function.__name__}: got only numbers; pass a tensor")
        dtype = _C.result_type(operands[0], operands[-1])
        if dtype.is_complex:
            raise NotImplementedError(f"{function.__name__}: it takes no complex inputs")
        wide = _C.broadcast_tensors(
            [_C.as_tensor(x, like.double().dtype, like.device) for x in operands]
        )
        result = function(*wide[: len(args)], **dict(zip(kwargs, wide[len(args) :], strict=True)))
        return result.to(dtype if dtype.is_floating_point else _C.get_default_dtype())

    return widened


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """From the constant term up, by Horner's rule, with eight terms in each kernel."""
    total = _C.zeros_like(x)
    for end in range(len(coefficients), 0, -8):
        terms = coefficients[max(end - 8, 0) : end]
        names, formula = [f"c{i}" for i in range(len(terms))], "total"
        for name in reversed(names):
            formula = f"({formula}) * x + {name}"
        total = _C.evaluate(formula, " ".join(["x", "total", *names]), [x, total, *terms])
    return total


def _scaled_bessel(x: Tensor, order: int) -> Tensor:
    """exp(-|x|) I(x): its power series up to 18, and its asymptotic one from there."""
    is_small = x.abs() <= 18
    near, far = x.where(is_small, 0), x.abs().where(~is_small, 18)
    rising = [1 / math.factorial(k) / math.factorial(k + order) for k in range(40)]
    series = polynomial(near * near / 4, rising) * (-near.abs()).exp()
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24))
    falling = list(itertools.accumulate(ratios, lambda a, b: a * b, initial=1.0))
    tail = polynomial(1 / far, falling) / (2 * math.pi * far).sqrt()
    return (
        (series * near / 2).where(is_small, tail * x.sign())
        if order
        else series.where(is_small, tail)
    )


@in_float64
def i0e(input: Tensor) -> Tensor:
    """exp(-|x|) * i0(x), which does not overflow."""
    return _scaled_bessel(input, 0)


@in_float64
def i1e(input: Tensor) -> Tensor:
    """exp(-|x|) * i1(x), which does not overflow."""
    return _scaled_bessel(input, 1)


@in_float64
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
    return _scaled_bessel(input, 0) * input.abs().exp()


@in_float64
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 1."""
    return _scaled_bessel(input, 1) * input.abs().exp()


@in_float64
def erfcx(input: Tensor) -> Tensor:
    """exp(x ** 2) * erfc(x), which does not underflow."""
    is_small = input < 8
    near, far = input.where(is_small, 0), input.where(~is_small, 8)
    falling = list(itertools.accumulate(range(1, 32, 2), lambda a, b: -a * b, initial=1.0))
    tail = polynomial(0.5 / (far * far), falling) / (far * math.sqrt(math.pi))
    return ((near * near).exp() * near.erfc()).where(is_small, tail)


@in_float64
def log_ndtr(input: Tensor) -> Tensor:
    """log(ndtr(x)), which is exact in both tails."""
    is_low = input < -1
    low, high = input.where(is_low, -1) * math.sqrt(0.5), input.where(~is_low, 0) * math.sqrt(0.5)
    return ((erfcx(-low) / 2).log() - low * low).where(is_low, (-high.erfc() / 2).log1p())


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """For q > 0: ten terms of the sum, and the rest by the Euler-Maclaurin formula."""
    total, rest = sum((q + k) ** -s for k in range(10)), q + 10
    correction, factor = rest / (s - 1) + 0.5, s / rest
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        correction = correction + factor * (bernoulli / math.factorial(2 * k))
        factor = factor * (s + 2 * k - 1) * (s + 2 * k) / (rest * rest)
    return total + correction * rest**-s


@in_float64
def zeta(input: Tensor, other: Tensor) -> Tensor:
    """The sum of (k + other) ** -input over all k from 0 up."""
    s, q, is_positive = input, other, other > 0
    # The terms left of zero are the difference of two sums that start right of it.
    fraction, mirrored = (q - q.floor()).where(~is_positive, 0.5), 1 - q.where(~is_positive, 0)
    left = (_hurwitz(s, 1 - fraction) - _hurwitz(s, mirrored)) * (1 - 2 * (s.detach() % 2))
    whole = _hurwitz(s, q.where(is_positive, fraction)) + left.where(~is_positive, 0)
    whole = whole.where(is_positive | (s % 1 == 0), math.nan)
    return whole.where((is_positive | (q % 1 != 0)) & (s != 1), math.inf).where(s >= 1, math.nan)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The nth derivative of digamma."""
    if n < 0:
        raise RuntimeError(f"polygamma: got n={n}; pass 0 or more")
    if n == 0:
        return input.digamma()
    return in_float64(lambda x: zeta(n + 1, x) * -((-1.0) ** n * math.factorial(n)))(input)


def _lower_share(a: Tensor, x: Tensor) -> Tensor:
    """The series of gammainc over x^a e^-x / gamma(a), for x < a + 1."""
    total = term = 1 / a
    for n in itertools.count(1):
        term = term * x / (a + n)
        total = total + term
        if n % 16 == 0 and not _C._all_samples(term > 1e-17 * total).any():
            break
    return total


def _upper_share(a: Tensor, x: Tensor) -> Tensor:
    """The same for gammaincc and x >= a + 1: Legendre's continued fraction, by Lentz's method."""
    total = lower = 1 / (x + 1 - a)
    upper = _C.full_like(x, math.inf)
    for n in itertools.count(1):
        numerator, denominator = n * (a - n), x + 2 * n + 1 - a
        lower, upper = 1 / (denominator + numerator * lower), denominator + numerator / upper
        total = total * lower * upper
        if n % 16 == 0 and not _C._all_samples((lower * upper - 1).abs() > 1e-15).any():
            break
    return total


class _IncompleteGamma(Function):
    """Each of the two shares is summed where it is the smaller, so both are exact in the tails."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, x: Tensor, upper: bool) -> Tensor:
        ctx.save_for_backward(a, x)
        ctx.sign, is_low = -1 if upper else 1, x < a + 1
        usual = (a > 0) & (x > 0) & a.isfinite() & x.isfinite()
        low, high = usual & is_low, usual & ~is_low
        below = _lower_share(a.where(low, 1), x.where(low, 0))
        above = _upper_share(a.where(high, 1), x.where(high, 9))
        small = (below.where(low, above) * (a * x.log() - x - a.lgamma()).exp()).where(usual, 0)
        is_low = is_low & (a != 0)
        defined = (a >= 0) & (x >= 0) & (usual | (a != x))
        return (1 - small).where(is_low == upper, small).where(defined, math.nan)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        if ctx.needs_input_grad[0]:
            raise NotImplementedError("gammainc has a gradient only for its second argument")
        a, x = ctx.saved_tensors
        return None, ctx.sign * gradient * (_C.xlogy(a - 1, x) - x - a.lgamma()).exp(), None


@in_float64
def gammainc(input: Tensor, other: Tensor) -> Any:
    """The share of a gamma distribution of the shape `input` that lies below `other`."""
    return _IncompleteGamma.apply(input, other, False)


@in_float64
def gammaincc(input: Tensor, other: Tensor) -> Any:
    """The share that lies above."""
    return _IncompleteGamma.apply(input, other, True)
