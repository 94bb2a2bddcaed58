"""The two steps of which every sparse op is made: from a tensor to its entries, and back.

Whatever its layout, a tensor holds the coordinates of each entry, and CSR and CSC hold the starts
of their lines as well. Its gradient is a tensor too, dense or sparse, and `pack` reads from that
the gradient of each entry.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor
from novatorch.autograd import Function

COO, COALESCED, CSR, CSC = range(4)  # nt_sparse_format
LAYOUTS = novatorch.sparse_coo, novatorch.sparse_coo, novatorch.sparse_csr, novatorch.sparse_csc


class Entries(NamedTuple):
    indices: Tensor  # [sparse dimensions, entries]
    values: Tensor  # [entries, *dense dimensions]
    shape: Sequence[int]
    format: int = COO
    starts: Tensor | None = None

    def pack(self, values: Tensor | None = None) -> Tensor:
        """The sparse tensor with these entries, or with other values at a copy of their places."""
        if values is not None:
            starts = None if self.starts is None else self.starts.clone()
            return Entries(self.indices.clone(), values, self.shape, self.format, starts).pack()
        values = self.values
        if is_mapped(values) or is_mapped(self.indices) or _C._has_tangent([values]):
            raise NotImplementedError(
                "the entries of a sparse tensor cannot be mapped by vmap, or have a tangent; use a "
                "dense tensor there"
            )
        if values.requires_grad and _C.is_grad_enabled():
            packed: Tensor = _Pack.apply(values, self._replace(values=values.detach()))
            return packed
        return _C._sparse_new(self.indices, values, self.shape, self.format, self.starts)

    def chosen(self, picks: Tensor) -> Entries:
        """The entries with these numbers."""
        return Entries(self.indices[:, picks], self.values[picks], self.shape)


def is_sparse(x: object) -> bool:
    return isinstance(x, Tensor) and _C._is_sparse(x)


def is_mapped(x: Tensor) -> bool:
    return _C._newest_level(x)[0] != 0


def stored(x: Tensor) -> Entries:
    """The entries as they are stored, with no history."""
    indices, values, format, starts = _C._sparse_parts(x)
    return Entries(indices, values, x.shape, format, starts)


def distinct(x: Tensor) -> Entries:
    """The entries, with each position once."""
    if stored(x).format == COO:
        x = _C._coalesce(x)
    needs_gradient = x.requires_grad and _C.is_grad_enabled()
    return stored(x)._replace(values=_Values.apply(x)) if needs_gradient else stored(x)


def terms(x: Tensor) -> Entries:
    """The entries for a linear op, which may have a position twice unless they need a gradient."""
    return distinct(x) if x.requires_grad and _C.is_grad_enabled() else stored(x)


def offsets_of(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """The row-major number of each position."""
    offsets = indices.new_zeros(indices.size(1))
    for along, size in zip(indices, shape, strict=False):
        offsets = along.add(offsets, alpha=size)
    return offsets


def values_at(x: Tensor, indices: Tensor) -> Tensor:
    """What a dense or sparse tensor holds at each of these positions."""
    if not is_sparse(x) or len(stored(x).indices) != len(indices):
        x = _C._to_dense(x)
        return x[tuple(indices)] if len(indices) else x.expand(indices.size(1), *x.shape)
    if stored(x).format != COO and stored(x).indices.is_set_to(indices):
        return distinct(x).values
    own = distinct(_C._coalesce(x))
    # One more entry, of zeros, stands for every position that x lacks.
    count = len(own.values)
    padded = novatorch.cat([own.values, own.values.new_zeros(1, *own.values.shape[1:])])
    keys = novatorch.cat([offsets_of(own.indices, x.shape), indices.new_full((1,), -1)])
    wanted = offsets_of(indices, x.shape)
    slots = novatorch.searchsorted(keys[:count], wanted)
    return padded[slots.where(keys[slots] == wanted, count)]


def expand_runs(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """For the runs firsts[i], ..., firsts[i] + counts[i] - 1: the i of each item, and the item."""
    owners = novatorch.arange(len(counts), device=counts.device).repeat_interleave(counts)
    shifts = firsts - (counts.cumsum(0) - counts)
    return owners, novatorch.arange(len(owners), device=counts.device) + shifts[owners]


def matches(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """All pairs (i, j) with wanted[i] == keys[j], as two vectors in the order of i."""
    ordered, order = keys.sort(stable=True)
    firsts = novatorch.searchsorted(ordered, wanted)
    owners, items = expand_runs(
        firsts, novatorch.searchsorted(ordered, wanted, right=True) - firsts
    )
    return owners, order[items]


class _Pack(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, entries: Entries) -> Tensor:
        ctx.save_for_backward(entries.indices)
        return entries.pack()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return values_at(gradient, *ctx.saved_tensors), None


class _Values(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.entries = stored(x)
        return ctx.entries.values.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.entries._replace(values=gradient.contiguous()).pack()
