"""A matmul together with what follows it: scales, or a loss."""

from __future__ import annotations

import enum
from typing import Any

from novatorch import _C, Tensor
from novatorch._core import _types
from novatorch.nn.functional._loss import cross_entropy

__all__ = ["ScalingType", "SwizzleType", "linear_cross_entropy", "scaled_mm"]

ScalingType = enum.Enum(
    "ScalingType",
    "TensorWise RowWise BlockWise1x16 BlockWise1x32 BlockWise1x128 BlockWise128x128",
    start=0,
)
SwizzleType = enum.Enum("SwizzleType", "NO_SWIZZLE SWIZZLE_32_4_4", start=0)


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Tensor | None = None,
    output_dtype: _types.dtype | None = _types.DTYPES["bfloat16"],
    contraction_dim: Any = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """The product of two float8 matrices, with a scale for each tensor or for each row."""

    def only(value: Any) -> Any:
        return value[0] if isinstance(value, list) and len(value) == 1 else value

    if (
        any(
            only(r) not in (ScalingType.TensorWise, ScalingType.RowWise)
            for r in (scale_recipe_a, scale_recipe_b)
        )
        or any(only(s) not in (None, SwizzleType.NO_SWIZZLE) for s in (swizzle_a, swizzle_b))
        or tuple(contraction_dim) not in ((), (1, 0))
    ):
        raise NotImplementedError(
            "scaled_mm: pass TensorWise or RowWise scales, with no swizzle or contraction_dim"
        )
    scales = only(scale_a), only(scale_b)
    return _C._scaled_mm(mat_a, mat_b, *scales, bias, None, output_dtype, use_fast_accum)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """The cross-entropy of a linear layer's logits. `linear_weight` is [classes, ..., features].

    With `options`, rows are taken `batch_chunk_size` at a time, and their logits are computed again
    in the backward pass.
    """
    classes = linear_weight.shape[:-1]
    matrix = linear_weight.flatten(0, -2)
    bias = None if linear_bias is None else linear_bias.flatten()
    ignored = -100 if ignore_index is None else ignore_index

    def losses(rows: Tensor, targets: Tensor, reduction: str) -> Tensor:
        logits = _C.linear(rows, matrix, bias).unflatten(-1, classes)
        return cross_entropy(
            logits,
            targets,
            weight,
            ignore_index=ignored,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )

    if (
        options is None
        or input.ndim < 2
        or reduction not in ("none", "sum", "mean")
        or not len(input)
    ):
        return losses(input, target, reduction)
    from novatorch.utils.checkpoint import checkpoint  # late, since utils builds on nn

    # By default, the logits of a chunk take about as much memory as the input does.
    size = options.batch_chunk_size or max(64, input.numel() // len(matrix))
    pairs = zip(input.split(size), target.split(size), strict=True)
    each = _C.cat([checkpoint(losses, *pair, "none", use_reentrant=False) for pair in pairs])
    if reduction != "mean":
        return each if reduction == "none" else each.sum()
    if target.is_floating_point():
        return each.mean()
    counted = target != ignored
    return each.sum() / (counted if weight is None else weight[target * counted] * counted).sum()
