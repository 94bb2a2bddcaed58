"""Losses that are minus the log-likelihood of a count, a measurement or a sequence."""

from __future__ import annotations

import math
from collections.abc import Sequence

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import in_float32
from novatorch.nn.functional._loss import choose_reduction

__all__ = ["ctc_loss", "gaussian_nll_loss", "poisson_nll_loss"]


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
    if var.ndim and (
        var.ndim != input.ndim
        or any(own not in (1, size) for own, size in zip(var.shape, input.shape, strict=True))
    ):
        raise ValueError(
            f"var is of incorrect size: got {list(var.shape)} for the input {list(input.shape)}"
        )
    if novatorch._C._all_samples(var < 0).any():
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


def _as_list(lengths: Tensor | Sequence[int]) -> Sequence[int]:
    if not isinstance(lengths, Tensor):
        return lengths
    if lengths.is_floating_point():
        raise RuntimeError(f"ctc_loss: got lengths of {lengths.dtype}; pass integers")
    numbers: list[int] = lengths.flatten().tolist()
    return numbers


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
    is_batched = log_probs.ndim != 2
    if not is_batched:
        log_probs, targets = log_probs.unsqueeze(1), targets.reshape(1, -1)
    if targets.is_floating_point():
        targets = targets.long()
    lengths = _as_list(input_lengths), _as_list(target_lengths)
    losses = _C.ctc_loss(log_probs, targets, *lengths, blank, reduction, zero_infinity)
    return losses if is_batched else losses.squeeze()
