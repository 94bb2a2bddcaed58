"""What the distributions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import novatorch
from novatorch import _C, Tensor

_Result = TypeVar("_Result")


def any_of(flags: Tensor) -> bool:
    """Whether any is true, under vmap in any sample. It waits for the device."""
    return bool(_C._all_samples(flags).any())


def broadcast_all(*values: float | Tensor) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    if any(isinstance(x, list | tuple | str) or x is None for x in values):
        raise ValueError("a distribution's parameters must be numbers or tensors")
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


def _below(size: int, diag: int, like: Tensor) -> Tensor:
    rows, columns = novatorch.tril_indices(size, size, diag, device=like.device)
    return rows * size + columns


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The values on and below that diagonal, row by row."""
    if not -mat.shape[-1] <= diag < mat.shape[-1]:
        raise ValueError(f"tril_matrix_to_vec: a matrix {list(mat.shape)} has no diagonal {diag}")
    return mat.flatten(-2)[..., _below(mat.shape[-1], diag, mat)]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse, with zeros above, for a `diag` of 0 or less."""
    rows = (math.isqrt(8 * vec.shape[-1] + 1) - 1) // 2
    if diag > 0 or rows * (rows + 1) != 2 * vec.shape[-1]:
        raise ValueError(f"vec_to_tril_matrix: {vec.shape[-1]} values fill no triangle at {diag}")
    size = rows - diag
    flat = vec.new_zeros(*vec.shape[:-1], size * size).index_copy(-1, _below(size, diag, vec), vec)
    return flat.unflatten(-1, (size, size))


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return novatorch.randn(shape, dtype=dtype, device=device)


class lazy_property(functools.cached_property[_Result]):
    """A cached property that has a gradient, even if what first asks for it is sampling."""

    def __init__(self, wrapped: Callable[[Any], _Result]) -> None:
        super().__init__(novatorch.enable_grad()(wrapped))
