"""What the distributions share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import novatorch
from novatorch import Tensor

_Result = TypeVar("_Result")


def broadcast_all(*values: float | Tensor) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    like = next((x for x in values if isinstance(x, Tensor)), novatorch.empty(()))
    return tuple(
        novatorch.broadcast_tensors(
            *(x if isinstance(x, Tensor) else like.new_tensor(x) for x in values)
        )
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities off 0 and 1, so that their logarithms are finite."""
    eps = novatorch.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def sum_last(x: Tensor, dims: int) -> Tensor:
    """The sum over the last `dims` dimensions, which may be none."""
    return x.sum(list(range(-dims, 0))) if dims else x


_sum_rightmost = sum_last


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Of coins, or of the classes along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse, whose results are finite."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return novatorch.randn(shape, dtype=dtype, device=device)


class lazy_property(functools.cached_property[_Result]):
    """A cached property that has a gradient, even if what first asks for it is sampling."""

    def __init__(self, wrapped: Callable[[Any], _Result]) -> None:
        super().__init__(novatorch.enable_grad()(wrapped))
