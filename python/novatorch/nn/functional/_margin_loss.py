"""Losses that pull pairs together or push them a margin apart."""

from __future__ import annotations

import math
from collections.abc import Callable

from novatorch import _C, Tensor
from novatorch._C import pdist
from novatorch._core._precision import in_float32
from novatorch.nn.functional._loss import choose_reduction

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "pairwise_distance",
    "pdist",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


@in_float32
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dimension."""
    return (x1 - x2 + eps).norm(p, dim=-1, keepdim=keepdim)


@in_float32
def _margin_loss(formula: str, x: Tensor, t: Tensor, margin: float, reduction: str) -> Tensor:
    return _C.reduce_loss(_C.evaluate(formula, "x t margin", [x, t, margin]), reduction)


@in_float32
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far input1 (target 1) or input2 (target -1) is from leading by `margin`."""
    reduction = choose_reduction(size_average, reduce, reduction)
    return _margin_loss("clamp_min(margin - t * x, 0)", input1 - input2, target, margin, reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` for a target of 1, and what it lacks of `margin` for one of -1."""
    reduction = choose_reduction(size_average, reduce, reduction)
    formula = "(t == -1 ? 0 : x) + (t == 1 ? 0 : clamp_min(margin - x, 0))"
    return _margin_loss(formula, input, target, margin, reduction)


@in_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine for a target of 1, and the cosine's excess over `margin` for one of -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: got inputs {list(input1.shape)} and {list(input2.shape)}, and "
            f"target {list(target.shape)}; pass [batch, width] and [batch], or [width] and []"
        )
    cosines = _C.cosine_similarity(input1, input2, -1)
    reduction = choose_reduction(size_average, reduce, reduction)
    formula = "t == 1 ? 1 - x : t == -1 ? clamp_min(x - margin, 0) : 0"
    return _margin_loss(formula, cosines, target, margin, reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input))."""
    return _margin_loss(
        "-logsigmoid(t * x)", input, target, 0, choose_reduction(size_average, reduce, reduction)
    )


@in_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=choose_reduction(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """triplet_margin_loss with a distance of your own."""
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: got margin={margin}; pass more than 0")
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = _C.minimum(far, distance(positive, negative))
    return _margin_loss("clamp_min(margin + x - t, 0)", near, far, margin, reduction)


@in_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of classes: how far the target's score is from leading each by `margin`."""
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: got p={p}; pass 1 or 2")
    if input.ndim > 2 or target.numel() != input.shape[:-1].numel() or 0 in input.shape[-1:]:
        raise RuntimeError(
            f"multi_margin_loss: got input {list(input.shape)} and target {list(target.shape)}; "
            "pass [batch, classes] and [batch], with a class or more"
        )
    chosen = target.view(*input.shape[:-1], 1)
    gaps = (margin - input.gather(-1, chosen) + input).relu().scatter(-1, chosen, 0) ** p
    losses = (gaps if weight is None else gaps * weight[chosen]).mean(-1).view_as(target)
    return _C.reduce_loss(losses, choose_reduction(size_average, reduce, reduction))


@in_float32
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over each sample's classes."""
    input, target = _C.broadcast_tensors([input, target])
    each = _C.binary_cross_entropy_with_logits(input, target, None, None, "none")
    losses = (each if weight is None else each * weight).mean(-1)
    return _C.reduce_loss(losses, choose_reduction(size_average, reduce, reduction))


@in_float32
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far each true class is from leading each other one by 1.

    A row of `target` has the shape of one of `input`. It lists the true classes, up to a -1.
    """
    if input.ndim == target.ndim == 0:
        return multilabel_margin_loss(input[None], target[None], size_average, reduce, reduction)
    if target.shape != input.shape or input.ndim > 2 or not input.size(-1):
        raise RuntimeError(
            f"multilabel_margin_loss: got input {list(input.shape)} and target "
            f"{list(target.shape)}; pass both as [batch, classes] or [classes]"
        )
    listed = (target < 0).cumsum(-1) == 0
    classes = target.where(listed, 0)
    is_true = _C.zeros_like(classes).scatter_add_(-1, classes, listed.long()) > 0
    # With the other classes sorted, those that a true one fails to lead are a run at the end.
    others = input.masked_fill(is_true, -math.inf).sort(-1).values
    tails = _C.pad(others.masked_fill(others == -math.inf, 0).flip(-1).cumsum(-1), [1, 0])
    bars = input.gather(-1, classes) - 1
    counts = input.shape[-1] - _C.searchsorted(others.detach(), bars.detach(), right=True)
    losses = (tails.gather(-1, counts) - counts * bars).where(listed, 0).mean(-1)
    return _C.reduce_loss(losses, choose_reduction(size_average, reduce, reduction))
