"""The random numbers of transforms, and the transforms that choose among others."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch.utils.data._worker_info import this_thread

from .functional import get_image_size
from .values import Compose, Transform

Range = float | Sequence[float]


def draw(count: int) -> list[float]:
    """Uniform in [0, 1), from the generator that `manual_seed` and the DataLoader seed."""
    options: dict[str, Any] = {"dtype": novatorch.float64, "device": "cpu"}
    drawn: list[float] = novatorch.rand(count, generator=this_thread.generator, **options).tolist()
    return drawn


def draw_within(bounds: Sequence[float]) -> float:
    """Uniform from the first bound to the second."""
    return bounds[0] + draw(1)[0] * (bounds[1] - bounds[0])


def as_range(name: str, value: Range, middle: float = 0) -> tuple[float, float]:
    """Two bounds. One number says how far they reach from `middle`."""
    bounds = tuple(value) if isinstance(value, Sequence) else (middle - value, middle + value)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"got {name}={value}; pass a number of 0 or more, or (least, greatest)")
    return bounds[0], bounds[1]


class Sometimes(Transform):
    """Changes an image with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: got p={p}; pass a probability from 0 to 1")
        self.p = p

    def _change(self, img: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        get_image_size(img)  # a wrong type must fail every time, and not by chance
        return self._change(img) if draw(1)[0] < self.p else img


class RandomApply(Sometimes):
    """Applies all the transforms with probability `p`, and else none."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__(p)
        self.transforms = transforms

    def forward(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if draw(1)[0] < self.p else img


class RandomChoice(Transform):
    """Applies one of the transforms, chosen evenly or by the weights `p`."""

    def __init__(
        self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        if not transforms or (p is not None and len(p) != len(transforms)):
            raise ValueError("RandomChoice: pass some transforms, and in p a weight for each")
        self.transforms, self.p = transforms, p

    def forward(self, *args: Any) -> Any:
        totals = list(itertools.accumulate(self.p or [1] * len(self.transforms)))
        return self.transforms[bisect.bisect(totals, draw(1)[0] * totals[-1])](*args)
