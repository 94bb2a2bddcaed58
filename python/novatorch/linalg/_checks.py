"""Checks of arguments and of the status of a factorisation."""

from __future__ import annotations

from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor


def check_choice(op: str, name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise RuntimeError(f"linalg.{op}: got {name}={value!r}; pass one of {choices}")


def check_info(op: str, info: Tensor, problem: str) -> None:
    """Raises for the first matrix whose status is not 0."""
    info = _C._all_samples(info)
    if not info.is_meta and info.any():
        first = int(info.flatten().nonzero()[0])
        raise RuntimeError(f"linalg.{op}: matrix {first} of the input is {problem}")


def is_differentiated(*tensors: Tensor) -> bool:
    """Whether a result needs a gradient or a tangent."""
    return any(x.requires_grad for x in tensors) or _C._has_tangent(tensors)


def on_host(op: str, A: Tensor, square: bool = True) -> Any:
    """A batch of matrices as an array, which may share their memory, for NumPy to factorise."""
    if A.ndim < 2 or (square and A.size(-1) != A.size(-2)):
        raise RuntimeError(f"{op}: got {list(A.shape)}; pass {'square ' * square}matrices")
    if not (A.is_complex() or (A.is_floating_point() and A.itemsize >= 4)):
        raise RuntimeError(f"{op}: got {A.dtype}; pass float32, float64 or a complex dtype")
    return A.numpy(force=True)
