"""What a sparse tensor in one of PyTorch's checkpoints loads as."""

from __future__ import annotations

from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor

_COO, _CSR, _CSC = "torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc"


class StoredSparseTensor:
    """The indices and values of a sparse tensor. novatorch has no sparse ops, so this is not a
    Tensor: it can be saved again or made dense, and any other use raises."""

    def __init__(self, layout: str, parts: tuple[Any, ...]) -> None:
        self.layout, self.parts = layout, parts
        values, size = parts[1:3] if layout == _COO else parts[2:4]
        self.shape, self.dtype, self.device = _C.Size(size), values.dtype, values.device

    def to_dense(self) -> Tensor:
        """An ordinary tensor, with zeros where no value is stored."""
        if self.layout == _COO:
            places, values = tuple(self.parts[0]), self.parts[1]
        elif self.layout in (_CSR, _CSC) and self.parts[0].ndim == 1:
            starts, others, values = self.parts[:3]
            lines = _C.arange(len(starts) - 1, device=self.device).repeat_interleave(starts.diff())
            places = (lines, others.long()) if self.layout == _CSR else (others.long(), lines)
        else:
            raise NotImplementedError(f"to_dense: {self} has blocks or batches; do it in PyTorch")
        return values.new_zeros(self.shape).index_put_(places, values.detach(), accumulate=True)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a sparse tensor from a checkpoint has no {name}, since novatorch has no sparse ops; "
            "call its to_dense() first"
        )

    def __repr__(self) -> str:
        return f"StoredSparseTensor({self.layout}, {list(self.shape)}, {self.dtype})"
