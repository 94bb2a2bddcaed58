"""DLPack: tensors shared with other libraries, with no copy."""

from __future__ import annotations

from typing import Any

from novatorch import _C, cuda
from novatorch._core import _types
from novatorch._core._tensor import Tensor

_CPU, _CUDA = 1, 2  # DLPack's device types
_NO_WAIT, _LEGACY_STREAM = -1, 1  # its special values of `stream`


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory. It can be consumed once."""
    return _C._to_dlpack(tensor, False)


def export(
    tensor: Tensor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Tensor.__dlpack__."""
    if tensor.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if dl_device is not None and tuple(dl_device) != tensor.__dlpack_device__():
        if copy is False or dl_device[0] not in (_CPU, _CUDA):
            raise BufferError(f"__dlpack__: a tensor on {tensor.device} cannot go to {dl_device}")
        tensor = tensor.cpu() if dl_device[0] == _CPU else tensor.cuda(dl_device[1])
    elif copy:
        tensor = tensor.clone()
    if tensor.is_cuda and stream != _NO_WAIT:
        cuda.current_stream(tensor.device).synchronize()
    return _C._to_dlpack(tensor, max_version is not None and max_version[0] >= 1)


def _capsule_of(source: Any) -> Any:
    device_type, index = source.__dlpack_device__()
    stream = {}
    if device_type == _CUDA:
        stream["stream"] = cuda.current_stream(index).cuda_stream or _LEGACY_STREAM
    try:
        return source.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**stream)


def from_dlpack(
    ext_tensor: Any, *, device: _types.Device | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a capsule."""
    is_array = hasattr(ext_tensor, "__dlpack__")
    shared = _C._from_dlpack(_capsule_of(ext_tensor) if is_array else ext_tensor)
    result = shared.to(device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: moving from {shared.device} to {device} needs a copy")
    return result
