"""Making sparse tensors, and converting between the layouts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core import _types
from novatorch.sparse import _entries
from novatorch.sparse._entries import COALESCED, COO, CSC, CSR, Entries, is_sparse

_FORMATS = {_types.sparse_csr: CSR, _types.sparse_csc: CSC}


class check_sparse_tensor_invariants:
    """Inside the block, or in a decorated function, constructors check their indices by default.

    Without it they check only the range, and only on the CPU, where that needs no wait.
    """

    _is_enabled = False

    def __init__(self, enable: bool = True) -> None:
        self._inside, self._outside = enable, list[bool]()

    @classmethod
    def is_enabled(cls) -> bool:
        return cls._is_enabled

    @classmethod
    def enable(cls) -> None:
        cls._is_enabled = True

    @classmethod
    def disable(cls) -> None:
        cls._is_enabled = False

    def __enter__(self) -> None:
        self._outside.append(self.is_enabled())
        type(self)._is_enabled = self._inside

    def __exit__(self, *exception: object) -> None:
        type(self)._is_enabled = self._outside.pop()

    def __call__(self, function: Any) -> Any:
        def checked(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return checked


def _finish(
    op: str, entries: Entries, check: bool | None, requires_grad: bool, pin_memory: bool
) -> Tensor:
    x, indices = entries.pack(), entries.indices
    check = check_sparse_tensor_invariants.is_enabled() if check is None else check
    if indices.numel() and (check or indices.is_cpu):
        bounds = zip(indices.amin(1).tolist(), indices.amax(1).tolist(), x.shape, strict=False)
        if any(least < 0 or largest >= size for least, largest, size in bounds):
            raise RuntimeError(f"{op}: an index lies outside the size {list(x.shape)}")
    if check and entries.format != COO:
        step = -1 if entries.format == CSC else 1
        offsets = _entries.offsets_of(
            indices[list(range(len(indices)))[::step]], x.shape[: len(indices)][::step]
        )
        if (offsets.diff() <= 0).any():
            raise RuntimeError(f"{op}: the indices must be sorted and distinct")
    x = x.pin_memory() if pin_memory else x
    return x.requires_grad_() if requires_grad else x


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: _types.dtype | None = None,
    device: _types.Device | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Zeros, but for the sum of the `values` at each column of `indices` [dimensions, entries].

    With a size alone, it has no entries.
    """
    if values is None:
        size = indices if size is None else size
        indices, values, is_coalesced = novatorch.empty(len(size), 0), [], True
    values = novatorch.as_tensor(values, dtype, device)
    values = values if values.ndim else values[None]
    indices = novatorch.as_tensor(indices, novatorch.int64, values.device)
    if indices.ndim != 2:
        raise RuntimeError(
            f"sparse_coo_tensor: got indices {list(indices.shape)}; pass [dimensions, entries]"
        )
    if size is None:
        reach = (indices.amax(1) + 1).tolist() if indices.numel() else [0] * len(indices)
        size = *reach, *values.shape[1:]
    is_ordered = len(values) < 2 if is_coalesced is None else is_coalesced
    entries = Entries(indices, values, size, COALESCED if is_ordered else COO)
    return _finish("sparse_coo_tensor", entries, check_invariants, requires_grad, pin_memory)


def from_older_arguments(arguments: Sequence[Any], dtype: _types.dtype, device: Any) -> Tensor:
    """Sizes alone, or indices, values and perhaps a size, as `sparse.FloatTensor` takes them."""
    if not arguments or not isinstance(arguments[0], Tensor):
        arguments = (
            arguments[0] if arguments and isinstance(arguments[0], tuple) else arguments or (0,),
        )
    return sparse_coo_tensor(*arguments, dtype=dtype, device=device)


def _format_of(layout: _types.layout) -> int:
    if layout not in _FORMATS:
        raise NotImplementedError(f"got the layout {layout}; use sparse_csr or sparse_csc")
    return _FORMATS[layout]


def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: _types.dtype | None = None,
    layout: _types.layout,
    device: _types.Device | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """`sparse_csr_tensor` or `sparse_csc_tensor`, as `layout` says."""
    op, format = f"{layout._name}_tensor", _format_of(layout)
    values = novatorch.as_tensor(values, dtype, device)
    starts = novatorch.as_tensor(compressed_indices, device=values.device)
    others = novatorch.as_tensor(plain_indices, novatorch.int64, values.device)
    if starts.ndim > 1:
        raise NotImplementedError(f"{op}: there are no batches in this layout; use sparse_coo")
    step = 1 if format == CSR else -1
    if size is None:
        reach = int(others.max()) + 1 if len(others) else 0
        size = *(len(starts) - 1, reach)[::step], *values.shape[1:]
    if starts.is_floating_point() or len(size) < 2 or starts.shape != (size[format - CSR] + 1,):
        raise RuntimeError(
            f"{op}: got compressed indices {list(starts.shape)} of {starts.dtype} for the size "
            f"{list(size)}; pass an integer for each line, and one more"
        )
    if (starts.is_cpu or check_invariants) and (
        starts[0] != 0 or starts[-1] != len(others) or (starts.diff() < 0).any()
    ):
        raise RuntimeError(f"{op}: the compressed indices must rise from 0 to {len(others)}")
    numbers = novatorch.arange(len(others), device=values.device)
    lines = novatorch.searchsorted(starts.long(), numbers, right=True) - 1
    entries = Entries(novatorch.stack([lines, others][::step]), values, size, format, starts)
    return _finish(op, entries, check_invariants, requires_grad, pin_memory)


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any
) -> Tensor:
    """The matrix whose row i has the entries from crow_indices[i] up to crow_indices[i + 1]."""
    options["layout"] = _types.sparse_csr
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, **options)


def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any
) -> Tensor:
    """The same as `sparse_csr_tensor`, by columns."""
    options["layout"] = _types.sparse_csc
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **options)


def transposed(x: Entries) -> Entries:
    """Of a matrix. Rows become columns, so CSR becomes CSC."""
    shape = x.shape[1], x.shape[0], *x.shape[2:]
    format = {CSR: CSC, CSC: CSR}.get(x.format, COO)
    return Entries(x.indices.flip(0), x.values, shape, format, x.starts)


def in_format(x: Tensor, format: int) -> Tensor:
    """COO stands for either order."""
    own = _entries.stored(x)
    if own.format == format or (format, own.format) == (COO, COALESCED):
        return x
    if format < CSR:
        if own.format == CSR:
            return _entries.distinct(x)._replace(format=COALESCED, starts=None).pack()
        return _C._coalesce(x)
    if len(own.indices) != 2:
        raise RuntimeError(
            f"got {len(own.indices)} sparse dimensions, but a compressed layout needs 2"
        )
    if format == CSC:
        flipped = in_format(transposed(_entries.terms(x)).pack(), CSR)
        return transposed(_entries.distinct(flipped)).pack()
    entries = _entries.distinct(_C._coalesce(x))
    lines = novatorch.arange(x.size(0) + 1, device=x.device)
    return entries._replace(
        format=CSR, starts=novatorch.searchsorted(entries.indices[0], lines)
    ).pack()


def like(x: Tensor, model: Tensor) -> Tensor:
    """x in the layout of `model`."""
    format = _entries.stored(model).format
    return in_format(x, format if format >= CSR else COO)


def to_sparse(
    x: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: _types.layout | None = None,
    blocksize: None = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The values that are not zero, in `layout`, by default COO."""
    if blocksize is not None:
        raise NotImplementedError("to_sparse: there are no layouts with blocks")
    format = COO if layout in (None, _types.sparse_coo) else _format_of(layout)
    if sparse_dim is None and dense_dim is not None:
        sparse_dim = x.ndim - dense_dim
    if is_sparse(x):
        if sparse_dim not in (None, len(_entries.stored(x).indices)):
            raise RuntimeError("to_sparse: the sparse dimensions of a sparse tensor cannot change")
        return in_format(x, format)
    count = x.ndim if sparse_dim is None else operator.index(sparse_dim)
    if not min(1, x.ndim) <= count <= x.ndim:
        raise RuntimeError(f"to_sparse: got sparse_dim={count} for {x.ndim} dimensions")
    present = x.detach() != 0
    indices = (
        (present.flatten(count).any(-1) if count < x.ndim else present).nonzero().t().contiguous()
    )
    return in_format(
        Entries(indices, _entries.values_at(x, indices), x.shape, COALESCED).pack(), format
    )


def to_sparse_coo(x: Tensor) -> Tensor:
    return to_sparse(x)


def to_sparse_csr(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=_types.sparse_csr, dense_dim=dense_dim)


def to_sparse_csc(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=_types.sparse_csc, dense_dim=dense_dim)


def to_dense(
    x: Tensor, dtype: _types.dtype | None = None, *, masked_grad: bool | None = True
) -> Tensor:
    """With `masked_grad`, only the stored positions get a gradient."""
    if masked_grad is not False:
        x = _entries.terms(x).pack()
    return _C._to_dense(x).to(dtype=dtype)


def sparse_mask(x: Tensor, mask: Tensor) -> Tensor:
    """The values of x at the positions that the sparse `mask` stores."""
    if not is_sparse(mask) or x.shape != mask.shape:
        raise RuntimeError(f"sparse_mask: pass a sparse mask of the size {list(x.shape)}")
    places = _entries.stored(mask)
    return places.pack(_entries.values_at(x, places.indices))
