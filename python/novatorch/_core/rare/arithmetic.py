"""Pointwise functions, and questions about values and dtypes."""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import in_float32

__all__ = [
    "can_cast",
    "float_power",
    "frexp",
    "gcd",
    "is_conj",
    "is_neg",
    "is_nonzero",
    "is_signed",
    "isreal",
    "lcm",
    "logaddexp2",
    "nextafter",
    "range",
    "resolve_neg",
]

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023  # of float64


class Split(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


def float_power(input: Tensor | complex, exponent: Tensor | complex) -> Tensor:
    """input ** exponent in float64, or in complex128 if either is complex."""
    dtype = _C.promote_types(_C.result_type(input, exponent), novatorch.float64)
    base, power = (x.to(dtype) if isinstance(x, Tensor) else x for x in (input, exponent))
    return _C.pow(base, power)


@in_float32
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2 ** input + 2 ** other), computed stably."""
    formula = f"maximum(a, b) + log1p(exp2(a == b && isinf(a) ? 0 : -abs(a - b))) / {math.log(2)}"
    return _C.evaluate(formula, "a b", [input, other])


def _integers(op: str, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    dtype = _C.result_type(a, b)
    if _kind(dtype) != 1:
        raise RuntimeError(f"{op}: got {dtype}; pass integers")
    return _C.broadcast_tensors([a.to(dtype), b.to(dtype)])


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor, which is never negative."""
    a, b = _integers("gcd", input, other)
    while _C._all_samples(b).any():
        is_done = b == 0
        a, b = a.where(is_done, b), a.fmod(b.masked_fill(is_done, 1))
    return a.abs()


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple, which is never negative."""
    a, b = _integers("lcm", input, other)
    return (a // gcd(a, b).clamp_min(1) * b).abs()


def _check_float(op: str, dtype: novatorch.dtype) -> None:
    if not dtype.is_floating_point:
        raise RuntimeError(f"{op}: got {dtype}; pass floats")


def _power_of_two(exponent: Tensor) -> Tensor:
    """It is made of bits, since a GPU's exp2 need not be exact."""
    return ((exponent + _EXPONENT_BIAS) << _FRACTION_BITS).view(novatorch.float64)


def frexp(input: Tensor) -> Split:
    """A mantissa whose size is from 0.5 up to 1, and the power of 2 that scales it to `input`."""
    _check_float("frexp", input.dtype)
    sizes = input.detach().double().abs()
    lift = (sizes < 1) * 64  # makes a subnormal number normal
    stored = (sizes * _power_of_two(lift)).view(novatorch.int64) >> _FRACTION_BITS
    exponent = (stored - lift - _EXPONENT_BIAS + 1).where((sizes != 0) & sizes.isfinite(), 0)
    half = exponent // 2  # the whole factor may be past the range of float64
    mantissa = input.double() * _power_of_two(-half) * _power_of_two(half - exponent)
    return Split(mantissa.to(input.dtype), exponent.int())


def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to `input`, on the side of `other`."""
    dtype = _C.result_type(input, other)
    _check_float("nextafter", dtype)
    start, target = input.to(dtype), other.detach().to(dtype)
    fixed = start.detach()
    # The sizes of floats are in the order of their bits.
    bits = fixed.abs().view(getattr(novatorch, f"int{8 * dtype.itemsize}"))
    is_outward = (fixed == 0) | ((target > fixed) == (fixed > 0))
    moved = (bits + 1).where(is_outward, bits - 1).view(dtype)
    moved = moved.copysign(target.where(fixed == 0, fixed))
    moved = target.where((fixed == target) | target.isnan(), fixed.where(fixed.isnan(), moved))
    return moved - (fixed - start).where(fixed.isfinite() & (fixed != target), 0)


def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is 0."""
    return input.imag == 0 if input.is_complex() else _C.ones_like(input, dtype=novatorch.bool)


def is_nonzero(input: Tensor) -> bool:
    """bool(input), for a tensor of one value."""
    return bool(input)


def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative values."""
    return input.dtype.is_signed


def is_conj(input: Tensor) -> bool:
    """False, since `conj` is never lazy."""
    return False


def is_neg(input: Tensor) -> bool:
    """False, since a negation is never lazy."""
    return False


def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, since a negation is never lazy."""
    return input


def _kind(dtype: novatorch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else dtype != novatorch.bool


def can_cast(from_: novatorch.dtype, to: novatorch.dtype) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""
    return _kind(from_) <= _kind(to)


def range(
    start: float,
    end: float,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    **options: Any,
) -> Tensor:
    """The older form of `arange`, which includes `end` and gives floats."""
    warnings.warn("range is deprecated; use arange, which stops short of `end`", stacklevel=2)
    if step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"range: a step of {step} does not lead from {start} to {end}")
    stop = start + (int((end - start) / step) + 0.5) * step
    return _C.arange(start, stop, step, dtype=dtype, device=device, **options)
