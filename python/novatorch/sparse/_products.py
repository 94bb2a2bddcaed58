"""Matmuls with sparse matrices. The gradient of a sparse factor has that factor's positions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import widened
from novatorch.autograd import Function
from novatorch.sparse import _entries
from novatorch.sparse._entries import COALESCED, COO, CSC, CSR, Entries, is_sparse
from novatorch.sparse._layouts import like, transposed

# The rows that one step gathers have at most this many values, whatever the number of entries.
_STEP_VALUES = {"cpu": 2**18, "cuda": 2**26}


def _steps(count: int, dense: Tensor) -> Iterator[slice]:
    step = max(1, _STEP_VALUES.get(dense.device.type, count) // max(1, dense.size(1)))
    return (slice(first, first + step) for first in range(0, count, step))


def _by_bags(values: Tensor, dense: Tensor, rows: Tensor, columns: Tensor, height: int) -> Tensor:
    """With the entries in the order of their rows, each row of the result is a weighted bag."""
    lines = novatorch.arange(height, device=rows.device)
    lines.index_select(0, rows[-1:])  # this fails if the last row lies outside the matrix
    return _C._embedding_bag(
        columns, dense, novatorch.searchsorted(rows, lines), "sum", values, False, None
    )


class _Spread(Function):
    """result[rows[k]] += values[k] * dense[columns[k]]. `format` tells which of them ascend."""

    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        dense: Tensor,
        rows: Tensor,
        columns: Tensor,
        height: int,
        format: int,
    ) -> Tensor:
        ctx.save_for_backward(values, dense, rows, columns)
        ctx.format = format
        if values.is_floating_point() and len(values):
            if format not in (COALESCED, CSR):
                rows, order = rows.sort(stable=True)
                values, columns = values[order], columns[order]
            return _by_bags(values, dense, rows, columns, height)
        result = dense.new_zeros(height, dense.size(1))
        for part in _steps(len(values), dense):
            result.index_add_(0, rows[part], dense[columns[part]] * values[part, None])
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        values, dense, rows, columns = ctx.saved_tensors
        of_values = of_dense = None
        if ctx.needs_input_grad[0]:
            of_values = _Sample.apply(gradient, dense.conj(), rows, columns)
        if ctx.needs_input_grad[1]:
            format = CSR if ctx.format == CSC else COO
            of_dense = _Spread.apply(values.conj(), gradient, columns, rows, len(dense), format)
        return of_values, of_dense, None, None, None, None


class _Sample(Function):
    """result[k] = dot(left[rows[k]], right[columns[k]])"""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        result, left, right = left.new_empty(len(rows)), left.contiguous(), right.contiguous()
        for part in _steps(len(rows), left):
            products = widened(left.index_select(0, rows[part])) * right.index_select(
                0, columns[part]
            )
            result[part] = products.sum(1)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        left, right, rows, columns = ctx.saved_tensors
        of_left = of_right = None
        if ctx.needs_input_grad[0]:
            of_left = _Spread.apply(gradient, right.conj(), rows, columns, len(left), COO)
        if ctx.needs_input_grad[1]:
            of_right = _Spread.apply(gradient, left.conj(), columns, rows, len(right), COO)
        return of_left, of_right, None, None


def _operands(op: str, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    has_dense_values = any(is_sparse(x) and x.dense_dim() for x in (a, b))
    if a.ndim != 2 or b.ndim != 2 or a.size(1) != b.size(0) or has_dense_values:
        raise RuntimeError(
            f"{op}: got {list(a.shape)} and {list(b.shape)}; pass matrices [m, k] and [k, n], "
            "whose entries are numbers"
        )
    if a.dtype != b.dtype and not novatorch.is_autocast_enabled(a.device.type):
        raise RuntimeError(f"{op}: got {a.dtype} and {b.dtype}; they must have the same dtype")
    dtype = _C.promote_types(a.dtype, b.dtype)
    return a.to(dtype), b.to(dtype)


def _times_dense(a: Entries, dense: Tensor) -> Tensor:
    result: Tensor = _Spread.apply(a.values, dense, *a.indices, a.shape[0], a.format)
    return result


def _times_sparse(a: Entries, b: Entries) -> Tensor:
    firsts, seconds = _entries.matches(b.indices[0], a.indices[1])
    indices = novatorch.stack([a.indices[0, firsts], b.indices[1, seconds]])
    values = a.values[firsts] * b.values[seconds]
    return Entries(indices, values, (a.shape[0], b.shape[1])).pack().coalesce()


def _reduced(a: Tensor, dense: Tensor, reduce: str) -> Tensor:
    kind = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if kind not in ("mean", "amax", "amin") or not is_sparse(a) or is_sparse(dense):
        raise RuntimeError(
            f"sparse.mm: got reduce={reduce!r}; pass 'sum', 'mean', 'amax' or 'amin', with a "
            "sparse matrix and then a dense one"
        )
    entries = _entries.distinct(a)
    rows, columns = entries.indices
    if kind == "mean":
        counts = rows.new_zeros(len(a)).index_add_(0, rows, novatorch.ones_like(rows))
        return _times_dense(entries, dense) / counts.clamp_min(1)[:, None]
    products = dense[columns] * entries.values[:, None]
    zeros, places = products.new_zeros(len(a), dense.size(1)), rows[:, None].expand_as(products)
    return zeros.scatter_reduce(0, places, products, kind, include_self=False)


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Tensor:
    """The product of two matrices, which is sparse if both are.

    `reduce` may also be "mean", "amax" or "amin", over the stored entries of each row of `mat1`.
    """
    a, b = _operands("sparse.mm", mat1, mat2)
    if reduce != "sum":
        return _reduced(a, b, reduce)
    if is_sparse(a) and is_sparse(b):
        return like(_times_sparse(_entries.terms(a), _entries.terms(b)), a)
    if is_sparse(b):
        return _times_dense(transposed(_entries.terms(b)), a.t()).t().contiguous()
    return _times_dense(_entries.terms(a), b) if is_sparse(a) else a.mm(b)


def smm(input: Tensor, mat: Tensor) -> Tensor:
    return mm(input, mat).to_sparse()


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta * mat + alpha * mm(mat1, mat2)."""
    product = mm(mat1, mat2) * alpha
    return product + mat * beta if beta != 0 else product


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """beta * input + alpha * (mat1 @ mat2), only at the positions that the CSR `input` stores."""
    a, b = _operands("sampled_addmm", mat1, mat2)
    if (
        not is_sparse(input)
        or _entries.stored(input).format != CSR
        or input.shape != (len(a), b.size(1))
    ):
        raise RuntimeError(f"sampled_addmm: pass a CSR input of the size {[len(a), b.size(1)]}")
    entries = _entries.distinct(input)
    values = _Sample.apply(a, b.t(), *entries.indices) * alpha
    return entries.pack(values + entries.values * beta if beta != 0 else values)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The sparse matrices become the blocks on the diagonal of one."""
    fits = input.ndim == mat2.ndim == 3 and (len(input), input.size(2)) == mat2.shape[:2]
    if not fits or is_sparse(mat2) or input.dense_dim():
        raise RuntimeError(
            f"bmm: got {list(input.shape)} and {list(mat2.shape)}; pass a sparse [b, m, k] and a "
            "dense [b, k, n]"
        )
    (count, height, width), entries = input.shape, _entries.terms(input)
    batch, rows, columns = entries.indices
    indices = novatorch.stack([batch * height + rows, batch * width + columns])
    blocks = Entries(indices, entries.values, (count * height, count * width), entries.format)
    return mm(blocks.pack(), mat2.flatten(0, 1)).view(count, height, mat2.size(2))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """A sparse matrix, on either side, with a matrix, a vector or a batch of dense matrices."""
    if input.ndim == other.ndim == 2 or (is_sparse(input) and is_sparse(other)):
        return mm(input, other)
    if is_sparse(other):
        return mm(input.reshape(input.shape[:-1].numel(), -1), other).view(
            *input.shape[:-1], other.size(-1)
        )
    if input.ndim == 3:
        return bmm(input, other)
    columns = other.movedim(max(other.ndim - 2, 0), 0)
    product = mm(input, columns.reshape(len(columns), columns.shape[1:].numel()))
    return product.view(len(input), *columns.shape[1:]).movedim(0, max(other.ndim - 2, 0))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias
