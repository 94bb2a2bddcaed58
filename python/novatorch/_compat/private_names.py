"""The bodies of the private functions of PyTorch that libraries call. table.py places them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core import _printing

Message = Callable[[], object] | None


def check_with(error_type: type[Exception], cond: object, message: Message = None) -> None:
    if not isinstance(cond, bool):
        raise TypeError(f"_check: cond must be a bool, but got {type(cond).__name__}")
    if not cond:
        raise error_type(str(message()) if message else "Expected cond to be True, but got False.")


def check(cond: object, message: Message = None) -> None:
    check_with(RuntimeError, cond, message)


def assert_scalar(cond: object, assert_msg: str) -> None:
    check(bool(cond), lambda: assert_msg)


def check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: Message = None
) -> None:
    if cond.dtype != novatorch.bool:
        raise TypeError(f"_check_tensor_all: got a tensor of {cond.dtype}; pass one of bool")
    check_with(error_type, cond.is_meta or cond.all().item(), message)


def check_tensor_all(cond: Tensor, message: Message = None) -> None:
    check_tensor_all_with(RuntimeError, cond, message)


def softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: novatorch.dtype
) -> Tensor:
    weighted = grad_output * output
    return (weighted - output * weighted.sum(dim, keepdim=True)).to(input_dtype)


def unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views of `flat`, shaped like the tensors."""
    parts = flat.unsafe_split_with_sizes([x.numel() for x in tensors])
    return tuple(part.view(x.shape) for part, x in zip(parts, tensors, strict=True))


def get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    """The index of a GPU. With `optional`, no index means the current one. The CPU is -1."""
    device = novatorch.device("cuda" if device is None else device)
    if device.type == "cpu" and allow_cpu:
        return -1
    if device.type == "cpu" or (device.index is None and not optional):
        raise ValueError(f"_get_device_index: got {device}; pass a GPU with its index")
    return novatorch.cuda.current_device() if device.index is None else device.index


def typename(value: Any) -> str:
    if isinstance(value, Tensor):
        return str(value.type())
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def get_accelerator(check: bool = False) -> novatorch.device:
    return novatorch.accelerator.current_accelerator() or novatorch.device("cpu")


def get_cpu_capability() -> str:
    """The widest instructions of the processor that our kernels use."""
    if sys.platform == "win32":
        import ctypes

        has = ctypes.WinDLL("kernel32").IsProcessorFeaturePresent
        flags = [name for name, number in (("avx2", 40), ("avx512f", 41)) if has(number)]
    else:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            flags = file.read().split()
    limit = os.environ.get("NOVATORCH_CPU_ISA") or "avx512"
    if limit == "avx512" and "avx512f" in flags:
        return "AVX512"
    return "AVX2" if limit != "baseline" and "avx2" in flags else "DEFAULT"


def parse_to(
    *arguments: Any,
    device: Any = None,
    dtype: novatorch.dtype | None = None,
    non_blocking: bool = False,
    memory_format: novatorch.memory_format | None = None,
) -> tuple[Any, ...]:
    """The device, dtype, non_blocking and memory_format that `to` would find in its arguments."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, novatorch.dtype):
            dtype = argument
        elif isinstance(argument, bool):
            non_blocking = argument
        elif argument is not None:
            device = argument
    return None if device is None else novatorch.device(device), dtype, non_blocking, memory_format


@contextlib.contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    outer = dict(_printing._options)
    novatorch.set_printoptions(**options)
    try:
        yield
    finally:
        novatorch.set_printoptions(**outer)


class SignalException(Exception):
    """Launchers catch this. Ours ends its ranks itself on a signal, and never raises it."""


def hint(*arguments: Any, **keywords: Any) -> None:
    """A hint for PyTorch's tracer or code generator, of which `compile` has no need."""


def never(*arguments: Any, **keywords: Any) -> bool:
    """A question to which the answer is always no."""
    return False
