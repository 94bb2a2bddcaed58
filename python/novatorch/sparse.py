"""Sparse tensors in coordinate form, as adapters use them to change a few weights of a layer.

They can be built, added to dense tensors and multiplied with them, and gradients reach their
values. Any other op raises, and `to_dense` is the way to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core import _types
from novatorch._core._overrides import DisableTorchFunctionSubclass

__all__ = ["mm"]


class SparseTensor(Tensor):
    """As a Tensor it lies on the meta device, and so has a shape and a dtype but no memory."""

    is_sparse, layout = True, _types.sparse_coo
    _positions: Tensor  # [dimensions, entries]
    _entries: Tensor
    _is_coalesced: bool

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in ("device", "is_cpu", "is_cuda", "is_meta", "requires_grad"):
            return getattr(args[0]._entries, name)
        if name in (
            "__len__",
            "dim",
            "dtype",
            "is_floating_point",
            "ndim",
            "numel",
            "shape",
            "size",
        ):
            with DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if name in ("clone", "cpu", "cuda", "detach", "double", "float", "half", "to"):
            x = args[0]
            if isinstance(x, cls):
                values = func(x._entries, *args[1:], **(kwargs or {}))
                return _make(x._positions.to(values.device), values, x.shape, x._is_coalesced)
        if name in _BINARY and len(args) == 2 and not kwargs:
            first, second = args
            if not (isinstance(first, cls) and isinstance(second, cls)):
                return _BINARY[name](first, second)
        raise NotImplementedError(
            f"{name}: novatorch has no such op on sparse tensors; call to_dense() first"
        )

    def _indices(self) -> Tensor:
        return self._positions

    def _values(self) -> Tensor:
        return self._entries.detach()

    def _nnz(self) -> int:
        return len(self._entries)

    def is_coalesced(self) -> bool:
        """Whether the positions are known to be sorted and distinct."""
        return self._is_coalesced

    def indices(self) -> Tensor:
        """The positions [dimensions, entries] of a coalesced tensor."""
        return self._checked()._positions

    def values(self) -> Tensor:
        """The entries of a coalesced tensor."""
        return self._checked()._entries

    def _checked(self) -> SparseTensor:
        if not self._is_coalesced:
            raise RuntimeError("this sparse tensor is not coalesced; call coalesce() first")
        return self

    def coalesce(self) -> SparseTensor:
        """The same tensor, with its positions sorted and the entries at one position summed."""
        if self._is_coalesced:
            return self
        offsets = self._positions.new_zeros(self._nnz())
        for along, size in zip(self._positions, self.shape, strict=True):
            offsets = offsets * size + along
        distinct, slots = offsets.unique(return_inverse=True)
        sums = self._entries.new_zeros(len(distinct)).index_add(0, slots, self._entries)
        positions = novatorch.stack(novatorch.unravel_index(distinct, self.shape))
        return _make(positions, sums, self.shape, True)

    def to_dense(self, dtype: novatorch.dtype | None = None) -> Tensor:
        """An ordinary tensor."""
        zeros = self._entries.new_zeros(self.shape)
        return zeros.index_put(tuple(self._positions), self._entries, accumulate=True).to(
            dtype=dtype
        )

    def t(self) -> SparseTensor:
        """The transposed matrix."""
        if self.ndim > 2:
            raise RuntimeError(f"t: got a tensor {list(self.shape)}; pass at most 2 dimensions")
        return _make(self._positions.flip(0), self._entries, self.shape[::-1])

    def __repr__(self) -> str:
        parts = f"indices={self._positions}, values={self._entries}, size={tuple(self.shape)}"
        return f"tensor({parts}, nnz={self._nnz()}, layout={self.layout})"


def _make(
    positions: Tensor, entries: Tensor, shape: Sequence[int], is_coalesced: bool = False
) -> SparseTensor:
    x: SparseTensor = Tensor._make_subclass(
        SparseTensor, novatorch.empty(shape, dtype=entries.dtype, device="meta")
    )
    vars(x).update(_positions=positions, _entries=entries, _is_coalesced=is_coalesced)
    return x


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: novatorch.dtype | None = None,
    device: _types.Device | None = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Zeros, but for the sum of the `values` at each column of `indices` [dimensions, entries]."""
    entries = novatorch.as_tensor(values, dtype, device)
    positions = novatorch.as_tensor(indices, novatorch.int64, entries.device)
    if size is None and positions.ndim == 2:
        size = (positions.amax(1) + 1).tolist()
    if size is None or entries.ndim != 1 or positions.shape != (len(size), len(entries)):
        raise RuntimeError(
            f"sparse_coo_tensor: got indices {list(positions.shape)}, values "
            f"{list(entries.shape)} and size {size}; pass [len(size), entries] and [entries]"
        )
    limits = positions.new_tensor(size)[:, None] if check_invariants else None
    if limits is not None and ((positions < 0) | (positions >= limits)).any():
        raise RuntimeError(f"sparse_coo_tensor: an index lies outside the size {list(size)}")
    return _make(positions, entries, size, bool(is_coalesced))


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The dense product of a sparse matrix and a dense one, in either order."""
    if not isinstance(mat1, SparseTensor):
        return mm(mat2.t(), mat1.t()).t() if mat2.is_sparse else mat1.mm(mat2)
    if mat2.is_sparse or mat1.ndim != 2 or mat2.ndim != 2 or mat1.size(1) != mat2.size(0):
        raise RuntimeError(
            f"sparse.mm: got {list(mat1.shape)} and {list(mat2.shape)}; pass [m, k] and [k, n], "
            "of which one is dense"
        )
    if mat1.numel() <= mat1._nnz() * mat2.size(1):  # then the dense matrix takes less memory
        return mat1.to_dense() @ mat2
    rows, columns = mat1._positions
    terms = mat2[columns] * mat1._entries[:, None]
    return terms.new_zeros(len(mat1), mat2.size(1)).index_add(0, rows, terms)


def _scaled(x: Any, factor: Any) -> Tensor:
    if not isinstance(x, SparseTensor):
        return _scaled(factor, x)
    if isinstance(factor, Tensor) and factor.ndim:
        factor = factor.expand(x.shape)[tuple(x._positions)]
    return _make(x._positions, x._entries * factor, x.shape, x._is_coalesced)


def _add_into(dense: Tensor, x: Any) -> Tensor:
    if dense.is_sparse or dense.shape != x.shape:
        raise RuntimeError("add: a sparse tensor is added to a dense tensor of the same shape")
    return dense.index_put_(tuple(x._positions), x._entries.to(dense.dtype), accumulate=True)


def _add(dense: Tensor, x: Any) -> Tensor:
    dtype = novatorch.promote_types(dense.dtype, getattr(x, "dtype", dense.dtype))
    return _add_into(dense.to(dtype, copy=True), x)


_BINARY = {
    **dict.fromkeys(["add", "__add__"], _add),
    **dict.fromkeys(["add_", "__iadd__"], _add_into),
    **dict.fromkeys(["sub", "__sub__"], lambda dense, x: _add(dense, x * -1)),
    **dict.fromkeys(["sub_", "__isub__"], lambda dense, x: _add_into(dense, x * -1)),
    **dict.fromkeys(["mul", "__mul__", "__rmul__"], _scaled),
    **dict.fromkeys(["mm", "matmul", "__matmul__"], mm),
}
