"""What a GPU reports of its load. As in PyTorch, this needs the package nvidia-ml-py."""

from __future__ import annotations

import os
from typing import Any

from novatorch._core import _types
from novatorch.cuda import devices


def _ask(function: str, device: _types.Device | None, *arguments: Any) -> Any:
    try:
        import pynvml
    except ImportError:
        raise ModuleNotFoundError("to read a GPU's sensors, pip install nvidia-ml-py") from None
    index = devices.gpu(device).index or 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[index].strip() if visible else str(index)
    pynvml.nvmlInit()
    if name.isdecimal():
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(name))
    else:
        handle = pynvml.nvmlDeviceGetHandleByUUID(name)
    constants = (getattr(pynvml, constant) for constant in arguments)
    return getattr(pynvml, f"nvmlDeviceGet{function}")(handle, *constants)


def utilization(device: _types.Device | None = None) -> int:
    """The percentage of the last sampling period in which a kernel ran."""
    return int(_ask("UtilizationRates", device).gpu)


def memory_usage(device: _types.Device | None = None) -> int:
    """The percentage of the last sampling period in which memory was read or written."""
    return int(_ask("UtilizationRates", device).memory)


def device_memory_used(device: _types.Device | None = None) -> int:
    """The bytes that all processes use."""
    return int(_ask("MemoryInfo", device).used)


def temperature(device: _types.Device | None = None) -> int:
    """In degrees Celsius."""
    return int(_ask("Temperature", device, "NVML_TEMPERATURE_GPU"))


def power_draw(device: _types.Device | None = None) -> int:
    """In milliwatts."""
    return int(_ask("PowerUsage", device))


def clock_rate(device: _types.Device | None = None) -> int:
    """Of the processors, in megahertz."""
    return int(_ask("ClockInfo", device, "NVML_CLOCK_SM"))


def list_gpu_processes(device: _types.Device | None = None) -> str:
    """A line for each process that computes on the GPU, with its memory."""
    lines = [
        f"process {process.pid:>10d} uses {(process.usedGpuMemory or 0) / 2**20:>12.3f} MB "
        "GPU memory"
        for process in _ask("ComputeRunningProcesses", device)
    ]
    return "\n".join([f"GPU:{devices.gpu(device).index}", *(lines or ["no processes are running"])])
