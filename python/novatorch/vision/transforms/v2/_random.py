"""The random numbers of transforms, from the generator that `manual_seed` and a DataLoader seed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

import novatorch
from novatorch import Tensor
from novatorch.utils.data._worker_info import this_thread

Range = float | Sequence[float]


def uniform(*shape: int) -> Tensor:
    """In [0, 1), as float64 on the CPU."""
    generator = this_thread.generator
    return novatorch.rand(shape, generator=generator, dtype=novatorch.float64, device="cpu")


def noise(shape: Sequence[int], device: novatorch.device) -> Tensor:
    """Standard normal values."""
    generator = this_thread.generator if device.type == "cpu" else None
    return novatorch.randn(shape, generator=generator, device=device)


def draw(count: int) -> list[float]:
    """Uniform in [0, 1)."""
    drawn: list[float] = uniform(count).tolist()
    return drawn


def draw_within(bounds: Sequence[float]) -> float:
    """Uniform from the first bound to the second."""
    return bounds[0] + draw(1)[0] * (bounds[1] - bounds[0])


def draw_below(count: int) -> int:
    """One of 0 to count - 1."""
    return int(draw(1)[0] * count)


def draw_order(count: int) -> list[int]:
    """0 to count - 1, shuffled."""
    return sorted(range(count), key=draw(count).__getitem__)


def draw_shares(alpha: float, parts: int, count: int = 1) -> Any:
    """An array [count, parts] whose rows are from the symmetric Dirichlet distribution."""
    return numpy.random.default_rng(draw_below(2**53)).dirichlet([alpha] * parts, count)


def as_range(name: str, value: Range, middle: float = 0) -> tuple[float, float]:
    """Two bounds. One number says how far they reach from `middle`."""
    bounds = tuple(value) if isinstance(value, Sequence) else (middle - value, middle + value)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"got {name}={value}; pass a number of 0 or more, or (least, greatest)")
    return bounds[0], bounds[1]
