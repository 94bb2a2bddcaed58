"""What the distributions share."""

from __future__ import annotations

import novatorch
from novatorch import Tensor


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
