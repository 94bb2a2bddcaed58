"""Looking up rows of a table, one by one or in bags."""

from __future__ import annotations

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import widened

__all__ = ["embedding", "embedding_bag"]


def _limit_norms(ids: Tensor, weight: Tensor, max_norm: float, order: float) -> None:
    table = weight.detach()
    rows = widened(table[ids])
    norms = rows.norm(order, dim=-1, keepdim=True)
    table[ids] = novatorch.where(norms > max_norm, rows * max_norm / (norms + 1e-7), rows).to(
        table.dtype
    )


def row_number(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx` counted from the start."""
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise AssertionError(f"padding_idx {padding_idx} is not among the table's {rows} rows")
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
    With `sparse` the gradient is a sparse tensor of the rows that were looked up.
    """
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    if padding_idx is not None:
        padding_idx = row_number(padding_idx, len(weight))
    if sparse and weight.requires_grad and _C.is_grad_enabled():
        from novatorch.sparse._lookup import SparseEmbedding

        rows: Tensor = SparseEmbedding.apply(weight, input, padding_idx)
    else:
        rows = _C.embedding(input, weight, padding_idx)
    if scale_grad_by_freq and rows.requires_grad:
        ids = input.flatten().long()
        uses = ids.new_zeros(len(weight)).index_add_(0, ids, novatorch.ones_like(ids))
        rows.register_hook(lambda gradient: gradient / uses[input].unsqueeze(-1))
    return rows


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
    if (sparse or scale_grad_by_freq) and weight.requires_grad and _C.is_grad_enabled():
        # The rows that `embedding` gives, with its kind of gradient, are the table from here on.
        ids, count = input.flatten(), input.numel()
        rows = embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        places = novatorch.arange(count, device=ids.device)
        if padding_idx is not None:
            places = places.masked_fill(ids == row_number(padding_idx, len(weight)), count)
            rows, padding_idx = novatorch.cat([rows, rows.new_zeros(1, rows.shape[1])]), count
        input, weight = places.view(input.shape), rows
    elif max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    settings = per_sample_weights, include_last_offset, padding_idx
    return _C._embedding_bag(input, weight, offsets, mode, *settings)
