"""Losses that are minus the log-likelihood of a count, a measurement or a sequence."""

from __future__ import annotations

import math
from collections.abc import Sequence

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import in_float32
from novatorch.nn.functional._loss import choose_reduction

__all__ = ["ctc_loss", "gaussian_nll_loss", "poisson_nll_loss"]

_IMPOSSIBLE = -1e30  # stands for log 0, whose gradient would be NaN


@in_float32
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """For a normal target with the mean `input`. `var` may lack the last dimension."""
    var = novatorch.as_tensor(var, dtype=input.dtype, device=input.device)
    var = var[..., None] if var.ndim and var.shape == input.shape[:-1] else var
    if (var < 0).any():
        raise ValueError("var has negative entry/entries")
    var = var + (var.clamp(min=eps) - var).detach()  # the floor leaves the gradient alone
    constant = math.log(2 * math.pi) if full else 0
    losses = _C.evaluate(
        "(log(v) + square(x - t) / v + c) / 2", "x t v c", [input, target, var, constant]
    )
    return _C.reduce_loss(losses, reduction)


@in_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For counts whose rate is exp(input), or input. `full` adds Stirling's log(target!)."""
    # A count of 0 adds nothing, even where the rate is 0.
    rate, log_rate = (
        ("exp(x)", "x") if log_input else ("x", "log(t == 0 && x + eps == 0 ? 1 : x + eps)")
    )
    formula = f"{rate} - t * (t == 0 && isinf({log_rate}) ? 0 : {log_rate})"
    losses = _C.evaluate(formula, "x t eps", [input, target, eps])
    if full:
        stirling = "t > 1 ? (t + 0.5) * log(clamp_min(t, 1)) - t + c : 0"
        losses = losses + _C.evaluate(stirling, "t c", [target, math.log(2 * math.pi) / 2])
    return _C.reduce_loss(losses, choose_reduction(size_average, reduce, reduction))


def _with_blanks(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """[batch, 2 * longest + 1]: the labels, with a blank before, between and after them."""
    longest = int(lengths.max())
    present = novatorch.arange(longest, device=lengths.device) < lengths[:, None]
    states = lengths.new_full((len(lengths), 2 * longest + 1), blank)
    labels = targets.to(lengths)
    states[:, 1::2][present] = labels if labels.ndim == 1 else labels[:, :longest][present]
    return states


def _log_likelihoods(scores: Tensor, states: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
    """The forward recursion of Graves et al., "Connectionist Temporal Classification"."""
    # Two impossible states in front let "one back" and "two back" be slices.
    wall = scores.new_full((len(states), 2), _IMPOSSIBLE)
    no_skip = states == states.roll(2, 1)
    alpha = scores.new_full(states.shape, _IMPOSSIBLE)
    alpha[:, 0] = 0
    for step, score in enumerate(scores):
        walled = novatorch.cat([wall, alpha], 1)
        ways = [alpha, walled[:, 1:-1], walled[:, :-2].masked_fill(no_skip, _IMPOSSIBLE)]
        alpha = novatorch.where(
            step < steps[:, None], novatorch.stack(ways).logsumexp(0) + score, alpha
        )
    ends = novatorch.stack([2 * lengths + 1, 2 * lengths + 2], 1)
    return novatorch.cat([wall, alpha], 1).gather(1, ends).logsumexp(1)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """For labels that log_probs [steps, batch, classes] may spell in any alignment.

    `targets` is [batch, longest] or all labels in a row. The mean is of the loss for each label.
    """
    if log_probs.ndim == 2:
        batched = ctc_loss(
            log_probs[:, None],
            targets.view(1, -1),
            input_lengths,
            target_lengths,
            blank,
            reduction,
            zero_infinity,
        )
        return batched.squeeze()
    steps, lengths = (
        novatorch.as_tensor(x, device=log_probs.device).long().flatten()
        for x in (input_lengths, target_lengths)
    )
    if not len(steps) == len(lengths) == log_probs.shape[1] or steps.max() > len(log_probs):
        raise RuntimeError(f"ctc_loss: the lengths do not suit log_probs {list(log_probs.shape)}")
    states = _with_blanks(targets, lengths, blank)
    wide = log_probs.to(novatorch.promote_types(log_probs.dtype, novatorch.float32))
    scores = wide.gather(2, states.expand(len(wide), -1, -1)).clamp(min=_IMPOSSIBLE)
    losses = -_log_likelihoods(scores, states, steps, lengths)
    losses = losses.masked_fill(losses > -_IMPOSSIBLE / 2, 0 if zero_infinity else math.inf)
    return _C.reduce_loss(
        losses / lengths.clamp(min=1) if reduction == "mean" else losses, reduction
    )
