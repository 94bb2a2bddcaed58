"""Top-level functions whose arguments are too irregular for a row."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Sequence
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor

__all__ = [
    "_assert",
    "_assert_async",
    "broadcast_shapes",
    "combinations",
    "fill",
    "from_file",
    "get_device_module",
    "meshgrid",
    "tensordot",
]


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums products over the last `dims` dimensions of a and the first of b, or over two lists."""
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    return _C._tensordot(a, b, *dims) if isinstance(dims, Sequence) else _C._tensordot(a, b, dims)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, expanded to the grid of them all. "xy" swaps the first two dimensions."""
    return _C._meshgrid(*tensors, indexing=indexing)


def broadcast_shapes(*shapes: int | Sequence[int]) -> _C.Size:
    """The shape that tensors of these shapes broadcast to."""
    tensors = [_C.empty(shape, device="meta") for shape in [(), *shapes]]
    return _C.broadcast_tensors(tensors)[0].shape


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Each choice of r values of a vector, as a row."""
    if input.ndim != 1:
        raise RuntimeError(f"combinations: got input {list(input.shape)}; pass a vector")
    if r == 0:
        return input[:0].clone()
    if r < 0:
        raise RuntimeError(f"combinations: got r={r}; pass 0 or more")
    # Without replacement, the kth place is that of a choice with it from fewer values, plus k.
    step = int(not with_replacement)
    count = max(len(input) - step * (r - 1), 0)
    places = _C.arange(count, device=input.device)[:, None]
    for length in range(2, r + 1):
        total, followers = math.comb(count + length - 1, length), count - places[:, -1]
        rows = _C.repeat_interleave(followers, output_size=total)
        last = _C.arange(total, device=input.device) - (followers.cumsum(0) - count)[rows]
        places = _C.cat([places[rows], last[:, None]], 1)
    return input[places + _C.arange(r, device=input.device) * step]


def fill(input: Tensor, value: Any) -> Tensor:
    """A tensor like `input` that is all `value`."""
    return input.clone().fill_(value)


def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: _types.dtype | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """A vector of `size` values that maps a file. With `shared`, writes reach the file."""
    import mmap

    dtype = dtype or _C.get_default_dtype()
    if not size:
        return _C.empty(0, dtype=dtype, device="cpu")
    needed = size * dtype.itemsize
    with open(filename, "a+b" if shared else "rb") as file:
        present = os.fstat(file.fileno()).st_size
        if present < needed and not shared:
            raise RuntimeError(
                f"from_file: {filename} has {present} bytes, but {needed} are needed"
            )
        if present < needed:
            file.truncate(needed)
        access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
        values = _C.frombuffer(mmap.mmap(file.fileno(), needed, access=access), dtype=dtype)
    return values.pin_memory() if pin_memory else values


def get_device_module(device: _types.Device | None = None) -> Any:
    """novatorch.cuda or novatorch.cpu, by default that of the best device."""
    kind = _types.device(_C._best_device() if device is None else device).type
    return importlib.import_module(f"novatorch.{kind}")


def _assert(condition: Any, message: str) -> None:
    """Like `assert`, but also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def _assert_async(tensor: Tensor, message: str = "_assert_async: the condition is false") -> None:
    """Raises unless the one value is true. Unlike PyTorch's, it waits for the GPU."""
    if not tensor:
        raise RuntimeError(message)
