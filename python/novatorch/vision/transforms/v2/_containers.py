"""Transforms that apply others."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._random import draw, draw_order
from ._transform import Params, Sometimes, Transform, as_sample, settings

Step = Callable[..., Any]


def _in_turn(steps: Iterable[Step], inputs: tuple[Any, ...]) -> Any:
    sample = as_sample(inputs)
    for step in steps:
        sample = step(sample) if len(inputs) == 1 else step(*sample)
    return sample


class Compose(Transform):
    """Applies each transform in turn."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        super().__init__()
        if not isinstance(transforms, Iterable):
            raise TypeError(f"{type(self).__name__}: got {type(transforms)}; pass a list")
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        return _in_turn(self.transforms, inputs)

    def extra_repr(self) -> str:
        return "\n".join(map(str, self.transforms))


class RandomOrder(Compose):
    """Applies all the transforms, in a random order."""

    def forward(self, *inputs: Any) -> Any:
        return _in_turn([self.transforms[i] for i in draw_order(len(self.transforms))], inputs)


class RandomApply(Sometimes):
    """Applies all the transforms with probability `p`, and else none."""

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        self.p = p
        self.__post_init__()
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        return _in_turn(() if self._skips() else self.transforms, inputs)


class RandomChoice(Compose):
    """Applies one of the transforms, chosen evenly or by the weights `p`."""

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if not transforms or (p is not None and len(p) != len(transforms)):
            raise ValueError("RandomChoice: pass some transforms, and in p a weight for each")
        self.p = p

    def forward(self, *inputs: Any) -> Any:
        totals = list(itertools.accumulate(self.p or [1] * len(self.transforms)))
        return self.transforms[bisect.bisect(totals, draw(1)[0] * totals[-1])](*inputs)


@settings
class Identity(Transform):
    """Changes nothing."""

    def forward(self, *inputs: Any) -> Any:
        return as_sample(inputs)


class Lambda(Transform):
    """Applies a function to each part of a sample, or to those of the given classes."""

    _transformed_types = (object,)

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda: got {type(lambd)}; pass a function")
        self.lambd, self.types = lambd, types or (object,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types) else inpt
