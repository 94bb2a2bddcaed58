"""The GPU, under the names that do not say which kind it is."""

from novatorch import cuda
from novatorch._core import _types
from novatorch.cuda import current_device as current_device_index
from novatorch.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)
from novatorch.cuda import device as device_index
from novatorch.cuda import mem_get_info as get_memory_info
from novatorch.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "reset_peak_memory_stats",
    "set_device_index",
    "set_stream",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _types.device | None:
    """The device "cuda", or None if there is no usable GPU."""
    return _types.device("cuda") if cuda.is_available() else None
