"""Losses for regression and classification. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from novatorch import _C, Tensor
from novatorch._core._precision import in_float32

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "focal_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]


def choose_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless a program gives one of the two flags that it replaced."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def _warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        warnings.warn(
            f"the input is {list(input.shape)} but the target {list(target.shape)}; they are "
            "broadcast, which is seldom what was meant",
            stacklevel=3,
        )


@in_float32
def _weighted(
    loss: Callable[[Tensor, Tensor, str], Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    reduction: str,
    by_weight: bool,
) -> Tensor:
    """With `by_weight`, the mean divides by the sum of the weights and not by their count."""
    losses = loss(input, target, "none") * weight
    if reduction == "mean" and by_weight:
        return losses.sum() / weight.sum()
    return _C.reduce_loss(losses, reduction)


def _weighted_error(
    loss: Callable[[Tensor, Tensor, str], Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    by_weight: bool = True,
) -> Tensor:
    if weight is None:
        return loss(input, target, reduction)
    return _weighted(loss, input, target, weight, reduction, by_weight)


@in_float32
def _batch_mean_divergence(input: Tensor, target: Tensor, log_target: bool) -> Tensor:
    return _C.kl_div(input, target, log_target, "sum") / (len(input) if input.ndim else 1)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    _warn_if_broadcast(input, target)
    return _weighted_error(
        _C.mse_loss, input, target, weight, choose_reduction(size_average, reduce, reduction)
    )


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    _warn_if_broadcast(input, target)
    return _weighted_error(
        _C.l1_loss, input, target, weight, choose_reduction(size_average, reduce, reduction)
    )


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off within `beta`."""
    _warn_if_broadcast(input, target)
    return _C.smooth_l1_loss(input, target, beta, choose_reduction(size_average, reduce, reduction))


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error, made linear beyond `delta`."""
    _warn_if_broadcast(input, target)
    return _weighted_error(
        lambda x, t, how: _C.huber_loss(x, t, delta, how),
        input,
        target,
        weight,
        reduction,
        by_weight=False,
    )


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of `target` from the log-probabilities `input`.

    The reduction "batchmean" gives the divergence of one row; "mean" divides by all the values.
    """
    reduction = choose_reduction(size_average, reduce, reduction)
    if reduction != "batchmean":
        return _C.kl_div(input, target, log_target, reduction)
    return _batch_mean_divergence(input, target, log_target)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities, each for a question of its own."""
    return _C.binary_cross_entropy(
        input, target, weight, choose_reduction(size_average, reduce, reduction)
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), computed stably."""
    reduction = choose_reduction(size_average, reduce, reduction)
    return _C.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability in `input`, [batch, classes, ...], of each target."""
    return _C.nll_loss(
        input, target, weight, ignore_index, choose_reduction(size_average, reduce, reduction)
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits [batch, classes, ...] against class numbers or probabilities.

    The mean is over the targets that are not `ignore_index`.
    """
    reduction = choose_reduction(size_average, reduce, reduction)
    return _C.cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)


def focal_loss(
    input: Tensor,
    target: Tensor,
    alpha: float | Tensor = 1.0,
    gamma: float = 2.0,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Cross-entropy times alpha * (1 - p)^gamma, where p is the right class's probability.

    `alpha` is one weight, or one for each class.
    """
    return _C.focal_loss(input, _C.as_ids(target), alpha, gamma, ignore_index, reduction)
