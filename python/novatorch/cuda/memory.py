"""What the caching allocator holds on a GPU, in bytes."""

from __future__ import annotations

from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch.cuda import devices, streams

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
_TOTALS = "num_alloc_retries", "num_ooms"

_totals_at_reset: dict[_types.device, dict[str, int]] = {}
_fractions: dict[_types.device, float] = {}
_lent: dict[int, object] = {}  # by address


def memory_stats(device: _types.Device | None = None) -> dict[str, int]:
    """The allocator's counters, under PyTorch's names. With no GPU they are all zero."""
    stats = dict.fromkeys(_STATISTICS, 0)
    if _C._cuda_device_count():
        gpu = devices.gpu(device)
        stats = dict(zip(_STATISTICS, _C._memory_stats(gpu), strict=True))
        for name, total in _totals_at_reset.get(gpu, {}).items():
            stats[name] -= total
    # A block is active exactly while a tensor holds it.
    for kind in "current", "peak":
        stats[f"active_bytes.all.{kind}"] = stats[f"allocated_bytes.all.{kind}"]
    return stats | {"active.all.current": stats["allocation.all.current"]}


def memory_stats_as_nested_dict(device: _types.Device | None = None) -> dict[str, Any]:
    """memory_stats, with a level for each part of a name."""
    nested: dict[str, Any] = {}
    for name, value in memory_stats(device).items():
        *path, last = name.split(".")
        level = nested
        for part in path:
            level = level.setdefault(part, {})
        level[last] = value
    return nested


def reset_accumulated_memory_stats(device: _types.Device | None = None) -> None:
    """Starts the counts of retries and failures afresh."""
    gpu = devices.gpu(device)
    _totals_at_reset.pop(gpu, None)
    _totals_at_reset[gpu] = {name: memory_stats(gpu)[name] for name in _TOTALS}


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


def set_per_process_memory_fraction(fraction: float, device: _types.Device | None = None) -> None:
    """Makes an allocation fail that would reserve more than this part of the GPU's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    gpu = devices.gpu(device)
    _C._set_memory_limit(gpu, int(fraction * mem_get_info(gpu)[1]) if fraction < 1 else 2**62)
    _fractions[gpu] = float(fraction)


def get_per_process_memory_fraction(device: _types.Device | None = None) -> float:
    """What set_per_process_memory_fraction was given, or 1."""
    return _fractions.get(devices.gpu(device), 1.0)


def get_allocator_backend() -> str:
    """PyTorch's name for a caching allocator that is its own."""
    return "native"


def caching_allocator_alloc(
    size: int, device: _types.Device | None = None, stream: Any = None
) -> int:
    """The address of `size` bytes for another library, until caching_allocator_delete."""
    with streams.stream(stream):
        memory = _C.empty(size, dtype=_types.DTYPES["uint8"], device=devices.gpu(device))
    _lent[memory.data_ptr()] = memory
    return memory.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    """Frees what caching_allocator_alloc gave."""
    if _lent.pop(mem_ptr, None) is None and mem_ptr:
        raise RuntimeError(f"caching_allocator_delete: {mem_ptr:#x} is not an allocated address")


def ipc_collect() -> None:
    """Does nothing, since no GPU memory is shared with other processes."""
