"""Looking up rows of a table, one by one or in bags."""

from __future__ import annotations

import math

import novatorch
from novatorch import _C, Tensor

__all__ = ["embedding", "embedding_bag"]


def _limit_norms(ids: Tensor, weight: Tensor, max_norm: float, order: float) -> None:
    table = weight.detach()
    rows = table[ids]
    norms = rows.norm(order, dim=-1, keepdim=True)
    table[ids] = novatorch.where(norms > max_norm, rows * max_norm / (norms + 1e-7), rows)


def row_number(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx` counted from the start."""
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx {padding_idx} is not among the table's {rows} rows")
    return padding_idx % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    With `max_norm`, those rows are first shrunk to that norm, in the table itself.
    `sparse` changes nothing: the gradient is a whole table, with zeros in the other rows.
    """
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    if padding_idx is not None:
        padding_idx = row_number(padding_idx, len(weight))
    rows = _C.embedding(input, weight, padding_idx)
    if scale_grad_by_freq and rows.requires_grad:
        ids = input.flatten().long()
        uses = ids.new_zeros(len(weight)).index_add_(0, ids, novatorch.ones_like(ids))
        rows.register_hook(lambda gradient: gradient / uses[input].unsqueeze(-1))
    return rows


def _bag_starts(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    if input.ndim == 2 and offsets is None:
        return novatorch.arange(len(input), device=input.device) * input.shape[1]
    if input.ndim != 1 or offsets is None:
        raise ValueError("embedding_bag: pass a 2-d input, or a 1-d input and its offsets")
    return (offsets[:-1] if include_last_offset else offsets).long()


def _bag_maxima(rows: Tensor, bags: Tensor, starts: Tensor) -> Tensor:
    places = novatorch.arange(len(bags), device=bags.device) - starts[bags]
    longest = int(places.max()) + 1 if len(bags) else 1
    padded = rows.new_full((len(starts), longest, rows.shape[1]), -math.inf)
    padded[bags, places] = rows
    return padded.amax(1)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows in each bag. An empty bag gives zeros.

    A bag is a row of a 2-d input, or the part of a 1-d one from one of `offsets` to the next.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError("mode has to be one of sum, mean or max")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError("embedding_bag: per_sample_weights needs mode='sum'")
    starts, ids = _bag_starts(input, offsets, include_last_offset), input.flatten()
    if include_last_offset and offsets is not None:
        ids = ids[: int(offsets[-1])]
    rows = embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)[: len(ids)]
    openings = starts.new_zeros(len(ids) + 1).index_add_(0, starts, novatorch.ones_like(starts))
    bags = openings.cumsum(0)[:-1] - 1
    skipped = -1 if padding_idx is None else row_number(padding_idx, len(weight))
    counted = (ids != skipped).unsqueeze(1)
    sizes = starts.new_zeros(len(starts), 1).index_add_(0, bags, counted.long())
    if mode == "max":
        maxima = _bag_maxima(rows.masked_fill(~counted, -math.inf), bags, starts)
        return maxima.masked_fill(sizes == 0, 0)
    sums = rows.new_zeros(len(starts), rows.shape[1]).index_add_(0, bags, rows * counted)
    return sums if mode == "sum" else sums / sizes.clamp(min=1)
