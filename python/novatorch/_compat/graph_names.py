"""The private functions of PyTorch that graph libraries call. table.py places them."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor


def _index_dtype(out_int32: bool) -> novatorch.dtype:
    return novatorch.int32 if out_int32 else novatorch.int64


def _lines_of(starts: Tensor, count: int) -> Tensor:
    """The line of each of `count` entries, which is -1 before the first start."""
    entries = novatorch.arange(count, device=starts.device)
    return novatorch.searchsorted(starts.long(), entries, right=True) - 1


def convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    lines = novatorch.arange(size + 1, device=input.device, dtype=input.dtype)
    return novatorch.searchsorted(input, lines).to(_index_dtype(out_int32))


def convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    both = [_lines_of(crow_indices, len(col_indices)), col_indices.long()]
    return novatorch.stack(both[::-1] if transpose else both).to(_index_dtype(out_int32))


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    initial: Any = None,
) -> Tensor:
    """Reduces each run of rows, starting from `initial`."""
    neutral = {"sum": 0, "mean": 0, "prod": 1, "amax": -novatorch.inf, "amin": novatorch.inf}
    kind = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if offsets is None and lengths is not None:
        offsets = novatorch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    if kind not in neutral or offsets is None or offsets.ndim != 1:
        raise RuntimeError(
            f"segment_reduce: pass a vector of lengths or offsets, and one of {list(neutral)}"
        )
    # The rows before the first run and after the last go to two more runs, which are dropped.
    column = -1, *[1] * (data.ndim - 1)
    runs = (_lines_of(offsets, len(data)) + 1).view(column).expand_as(data)
    start = data.new_full(
        (len(offsets) + 1, *data.shape[1:]), neutral[kind] if initial is None else initial
    )
    result = start.scatter_reduce(0, runs, data, "sum" if kind == "mean" else kind)[1:-1]
    if kind != "mean":
        return result
    return result / offsets.diff().clamp_min(int(initial is not None)).view(column)
