"""The ways into novatorch.sparse. It loads only when one is called, since a subclass of Tensor adds
a test to every call."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from novatorch import _C

__all__ = [
    "dsmm",
    "smm",
    "sparse_compressed_tensor",
    "sparse_coo_tensor",
    "sparse_csc_tensor",
    "sparse_csr_tensor",
    "spmm",
]


def entry(module: str, name: str, doc: str) -> Callable[..., Any]:
    """Stands for a function in a module of novatorch.sparse."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"novatorch.sparse.{module}"), name)(*args, **kwargs)

    call.__name__, call.__qualname__, call.__doc__, call.__module__ = name, name, doc, "novatorch"
    return call


def sparse_method(name: str) -> Callable[..., Any]:
    """Stands in Tensor for a method that only the class of sparse tensors can answer."""

    def call(self: Any, *args: Any) -> Any:
        if not _C._is_sparse(self) or getattr(type(self), name) is call:
            raise RuntimeError(f"{name}: expected a sparse tensor, but got a strided one")
        return getattr(self, name)(*args)

    call.__name__, call.__qualname__ = name, f"Tensor.{name}"
    call.__doc__ = "Only for sparse tensors. See novatorch.sparse."
    return call


sparse_coo_tensor = entry(
    "_layouts", "sparse_coo_tensor", "Zeros, but for `values` at `indices` [dimensions, entries]."
)
sparse_csr_tensor = entry(
    "_layouts", "sparse_csr_tensor", "A matrix from `crow_indices`, `col_indices` and `values`."
)
sparse_csc_tensor = entry(
    "_layouts", "sparse_csc_tensor", "A matrix from `ccol_indices`, `row_indices` and `values`."
)
sparse_compressed_tensor = entry(
    "_layouts", "sparse_compressed_tensor", "A CSR or CSC matrix, as `layout` says."
)
spmm = dsmm = entry("_products", "mm", "The older name of sparse.mm.")
smm = entry("_products", "smm", "The product of a sparse and a dense matrix, as a sparse one.")
