"""The load of this machine's GPUs, processors and memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import psutil
import pynvml


def _reading(read: Callable[[], Any]) -> Any:
    """None for what a card does not report, as many laptops do not their power."""
    try:
        return read()
    except pynvml.NVMLError:
        return None


@functools.cache
def _gpu_handles() -> list[Any]:
    """None for a card that NVML refuses, as it does one that a container may not use."""
    _reading(pynvml.nvmlInit)
    indices = range(_reading(pynvml.nvmlDeviceGetCount) or 0)
    return [_reading(functools.partial(pynvml.nvmlDeviceGetHandleByIndex, i)) for i in indices]


def _gpu(index: int, handle: Any) -> dict[str, Any]:
    # The second version leaves out what the driver reserves, as nvidia-smi does.
    memory = _reading(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2))
    memory = memory or _reading(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))
    return {
        "index": index,
        "name": _reading(lambda: pynvml.nvmlDeviceGetName(handle)),
        "percent": _reading(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        "used_bytes": memory.used if memory else None,
        "total_bytes": memory.total if memory else None,
        "celsius": _reading(
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
        ),
        "watts": _reading(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
        "limit_watts": _reading(lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000),
    }


def readings() -> dict[str, Any]:
    """The state now. The processors' load is that since the last call."""
    memory = psutil.virtual_memory()
    host = {
        "cores": psutil.cpu_count(),
        "percent": psutil.cpu_percent(),
        "used_bytes": memory.total - memory.available,
        "total_bytes": memory.total,
    }
    gpus = [_gpu(i, handle) for i, handle in enumerate(_gpu_handles()) if handle is not None]
    return {"host": host, "gpus": gpus}
