"""What the caching allocator holds on a GPU, in bytes."""

from __future__ import annotations

from novatorch import _C
from novatorch._core import _types
from novatorch.cuda import devices

# In the order of nt_memory_stats.
_STATISTICS = (
    "allocated_bytes.all.current",
    "allocated_bytes.all.peak",
    "reserved_bytes.all.current",
    "reserved_bytes.all.peak",
    "allocation.all.current",
    "segment.all.current",
    "num_alloc_retries",
    "num_ooms",
)


def memory_stats(device: _types.Device | None = None) -> dict[str, int]:
    """The allocator's counters, under PyTorch's names. With no GPU they are all zero."""
    if _C._cuda_device_count() == 0:
        return dict.fromkeys(_STATISTICS, 0)
    return dict(zip(_STATISTICS, _C._memory_stats(devices.gpu(device)), strict=True))


def memory_summary(device: _types.Device | None = None, abbreviated: bool = False) -> str:
    """memory_stats as a table."""
    return "\n".join(f"{name:<30}{value:>18,}" for name, value in memory_stats(device).items())


def memory_allocated(device: _types.Device | None = None) -> int:
    """What tensors hold now."""
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: _types.Device | None = None) -> int:
    """The most that tensors held since reset_peak_memory_stats."""
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: _types.Device | None = None) -> int:
    """What was taken from the driver, the cache included."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: _types.Device | None = None) -> int:
    """The most that was reserved since reset_peak_memory_stats."""
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_peak_memory_stats(device: _types.Device | None = None) -> None:
    """Starts both peaks afresh."""
    _C._reset_peak_memory(devices.gpu(device))


def mem_get_info(device: _types.Device | None = None) -> tuple[int, int]:
    """The free and the total memory of the GPU, as its driver reports them."""
    return _C._memory_info(devices.gpu(device))


def ipc_collect() -> None:
    """Does nothing, since no GPU memory is shared with other processes."""
