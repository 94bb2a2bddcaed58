"""Lookups in a dense tensor whose gradient is sparse, and so does not grow with it."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.autograd import Function
from novatorch.sparse._entries import Entries, is_mapped


class SparseEmbedding(Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, padding_idx: int | None) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.save_for_forward(ids)
        ctx.shape, ctx.padding_idx = weight.shape, padding_idx
        return _C.embedding(ids, weight, padding_idx)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows = ctx.saved_tensors[0].to(novatorch.int64, copy=True).reshape(1, -1)
        entries = Entries(rows, gradient.reshape(rows.size(1), ctx.shape[1]), ctx.shape)
        if is_mapped(gradient) or is_mapped(rows):  # each sample gets a dense table
            values = entries.values.masked_fill(
                (-1 if ctx.padding_idx is None else ctx.padding_idx) == rows.T, 0
            )
            return values.new_zeros(ctx.shape).index_add(0, rows[0], values), None, None
        if ctx.padding_idx is not None:
            entries = entries.chosen((rows[0] != ctx.padding_idx).nonzero()[:, 0])
        return entries.pack(), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *others: Any) -> Tensor:
        return _C.embedding(ctx.saved_tensors[0], tangent, None)


class SparseGather(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, dim: int, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.shape, ctx.dim = input.shape, dim
        return input.gather(dim, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        index = novatorch.atleast_1d(*ctx.saved_tensors)
        indices = novatorch.stack(
            novatorch.unravel_index(
                novatorch.arange(index.numel(), device=index.device), index.shape
            )
        )
        indices[ctx.dim] = index.flatten()
        return Entries(indices[: len(ctx.shape)], gradient.flatten(), ctx.shape).pack(), None, None


gather = SparseGather.apply
