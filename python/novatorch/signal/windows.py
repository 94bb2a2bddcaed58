"""Window functions of M values, whose peak is 1.

A window is symmetric, as filters want, or with `sym=False` periodic, as spectra want. The other
keywords are those of `zeros`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import novatorch
from novatorch import Tensor, special

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _window(
    shape: Callable[[Tensor, int], Tensor], length: int, sym: bool = True, **options: Any
) -> Tensor:
    """`shape` takes each value's distance from the middle, and the distance between the ends."""
    if length < 0:
        raise ValueError(f"a window cannot have a length of {length}")
    wants_gradient = options.pop("requires_grad", False)
    window, span = novatorch.zeros(length, **options), length - 1 if sym or length == 1 else length
    if not window.is_floating_point() or window.layout != novatorch.strided:
        raise ValueError(
            f"a window is a strided tensor of floats, not {window.layout} {window.dtype}"
        )
    offsets = novatorch.arange(length, dtype=novatorch.float64, device=window.device) - span / 2
    return window.copy_(shape(offsets, max(span, 1))).requires_grad_(wants_gradient)


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"got {name}={value}; pass a positive number")
    return value


def general_cosine(M: int, *, a: Iterable[float], **options: Any) -> Tensor:
    """The sum of a[k] times the cosine that has k periods in the window."""
    a = list(a)
    if not a:
        raise ValueError("general_cosine: got no coefficients; pass one or more")

    def shape(x: Tensor, span: int) -> Any:
        waves = (weight * (2 * math.pi * k / span * x).cos() for k, weight in enumerate(a))
        return sum(waves) if M > 1 else x + 1

    return _window(shape, M, **options)


def general_hamming(M: int, *, alpha: float = 0.54, **options: Any) -> Tensor:
    """One period of a cosine, whose mean is `alpha`."""
    return general_cosine(M, a=[alpha, 1 - alpha], **options)


def hamming(M: int, **options: Any) -> Tensor:
    """`general_hamming` at 0.54."""
    return general_hamming(M, **options)


def hann(M: int, **options: Any) -> Tensor:
    """`general_hamming` at 0.5, whose ends are 0."""
    return general_hamming(M, alpha=0.5, **options)


def blackman(M: int, **options: Any) -> Tensor:
    """A sum of three cosines."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], **options)


def nuttall(M: int, **options: Any) -> Tensor:
    """The sum of four cosines that has the lowest side lobes."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], **options)


def bartlett(M: int, **options: Any) -> Tensor:
    """A triangle."""
    return _window(lambda x, span: 1 - 2 * x.abs() / span, M, **options)


def cosine(M: int, **options: Any) -> Tensor:
    """Half a period of a cosine."""
    return _window(lambda x, span: (math.pi / (span + 1) * x).cos(), M, **options)


def gaussian(M: int, *, std: float = 1.0, **options: Any) -> Tensor:
    """A bell whose standard deviation is `std` values."""
    return _window(lambda x, _: (-0.5 * (x / _positive("std", std)) ** 2).exp(), M, **options)


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, **options: Any) -> Tensor:
    """It falls by a factor of e for every `tau` values from `center`, by default the middle."""
    if center is not None and options.get("sym", True):
        raise ValueError("exponential: a window with a center of its own needs sym=False")

    def shape(x: Tensor, span: int) -> Tensor:
        return (-(x if center is None else x - x[:1] - center).abs() / _positive("tau", tau)).exp()

    return _window(shape, M, **options)


def kaiser(M: int, *, beta: float = 12.0, **options: Any) -> Tensor:
    """A greater `beta` gives lower side lobes and a wider main one."""
    if beta < 0:
        raise ValueError(f"kaiser: got beta={beta}; pass 0 or more")

    def shape(x: Tensor, span: int) -> Tensor:
        heights = beta * (1 - (2 * x / span) ** 2).sqrt()
        return special.i0e(heights) / special.i0e(x.new_tensor(beta)) * (heights - beta).exp()

    return _window(shape, M, **options)
