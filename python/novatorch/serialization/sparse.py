"""Sparse tensors in checkpoints, which hold a layout and the arguments of its constructor."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor


def parts_of(x: Any) -> tuple[Any, ...]:
    parts = *x._named_parts().values(), x.shape
    return (*parts, x.is_coalesced()) if x.is_sparse else parts


def rebuild_sparse(layout: Any, parts: tuple[Any, ...]) -> Any:
    if layout is _types.sparse_coo:
        is_coalesced = len(parts) > 3 and bool(parts[3])
        return novatorch.sparse_coo_tensor(*parts[:3], is_coalesced=is_coalesced)
    if layout in (_types.sparse_csr, _types.sparse_csc) and parts[0].ndim == 1:
        return novatorch.sparse_compressed_tensor(*parts, layout=layout)
    return StoredSparseTensor(str(layout), parts)


class StoredSparseTensor:
    """A compressed tensor with blocks or batches. novatorch has no such layout, so this is not a
    Tensor: it can be saved again, and any other use raises."""

    def __init__(self, layout: str, parts: tuple[Any, ...]) -> None:
        self.layout, self.parts = layout, parts
        self.shape, self.dtype, self.device = _C.Size(parts[3]), parts[2].dtype, parts[2].device

    def to_dense(self) -> Tensor:
        raise NotImplementedError(f"to_dense: {self} has blocks or batches; do it in PyTorch")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a sparse tensor with blocks or batches has no {name} in novatorch")

    def __repr__(self) -> str:
        return f"StoredSparseTensor({self.layout}, {list(self.shape)}, {self.dtype})"
