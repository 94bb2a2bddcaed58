"""Tensors over the memory of objects that have `__cuda_array_interface__`, as CuPy's arrays do."""

from __future__ import annotations

from typing import Any

import numpy

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor


def tensor_over(array: Any) -> Tensor:
    """It keeps the array alive, and waits for the stream that the array names."""
    interface = array.__cuda_array_interface__
    item, (address, is_read_only) = numpy.dtype(interface["typestr"]), interface["data"]
    if item.name not in _types.DTYPES or not item.isnative or interface.get("mask") is not None:
        raise TypeError(f"as_tensor: got a GPU array of {item}, or with a mask; convert it first")
    shape, strides = interface["shape"], interface.get("strides") or ()
    if any(stride < 0 or stride % item.itemsize for stride in strides):
        raise ValueError(f"as_tensor: a tensor cannot have the strides {strides}; copy the array")
    dtype = _types.DTYPES[item.name]
    if 0 in shape:
        return _C.empty(shape, dtype=dtype, device="cuda")
    steps = [stride // item.itemsize for stride in strides]
    shared = _C._wrap_cuda(array, address, shape, steps, dtype, interface.get("stream") or 0)
    return shared.clone() if is_read_only else shared
