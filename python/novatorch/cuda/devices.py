"""Which GPUs there are, and which one is current."""

from __future__ import annotations

from typing import Any, NamedTuple

from novatorch import _C
from novatorch._core import _types

_warned = False


def gpu(device: _types.Device | None) -> _types.device:
    """The GPU that an argument names, with its index. None stands for the current one."""
    named = _types.device("cuda" if device is None else device)
    if named.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {named}")
    return _types.device(current_device()) if named.index is None else named


def device_count() -> int:
    """The number of usable GPUs. If a card is there but unusable, it warns once with the cause."""
    global _warned
    count = _C._cuda_device_count()
    if count == 0 and not _warned and (problem := _C._cuda_problem()):
        import warnings

        _warned = True
        warnings.warn(problem, stacklevel=3)
    return count


def is_available() -> bool:
    """Whether there is a usable GPU."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether the driver was started, as by `is_available`. A forked child then has no GPU."""
    return _C._cuda_is_initialized()


def init() -> None:
    """Starts the driver, or raises with the reason why it cannot."""
    _C._describe_device("cuda")


def current_device() -> int:
    """The index of the GPU that "cuda" stands for in this thread."""
    return _C._cuda_current_device()


def set_device(device: _types.Device) -> None:
    """Makes that GPU current in this thread. A negative index does nothing."""
    if not (isinstance(device, int) and device < 0):
        _C._cuda_set_device(gpu(device).index or 0)


class device:
    """Makes a GPU current inside a `with` block."""

    def __init__(self, device: _types.Device | None) -> None:
        self._device = -1 if device is None else device

    def __enter__(self) -> None:
        self._outer = -1 if self._device == -1 else current_device()
        set_device(self._device)

    def __exit__(self, *exception: object) -> None:
        set_device(self._outer)


class device_of(device):
    """Makes the GPU of a tensor or a storage current. For one on the CPU, it does nothing."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


def can_device_access_peer(device: _types.Device, peer_device: _types.Device) -> bool:
    """Whether one GPU can reach the other's memory. Copies between them then go directly."""
    return _C._cuda_can_access_peer(gpu(device).index or 0, gpu(peer_device).index or 0)


def synchronize(device: _types.Device | None = None) -> None:
    """Waits for all the work of a GPU."""
    _C._synchronize("cuda" if device is None else gpu(device))


class DeviceProperties(NamedTuple):
    """What get_device_properties returns. Sizes are in bytes."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    L2_cache_size: int
    warp_size: int = 32


def get_device_properties(device: _types.Device | None = None) -> DeviceProperties:
    """The name, compute capability, processors and memory of a GPU."""
    return DeviceProperties(*_C._describe_device(gpu(device)))


def get_device_name(device: _types.Device | None = None) -> str:
    """The name of a GPU."""
    return get_device_properties(device).name


def get_device_capability(device: _types.Device | None = None) -> tuple[int, int]:
    """The compute capability of a GPU, as (major, minor)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current GPU has tensor cores for bfloat16."""
    return is_available() and get_device_capability() >= (8, 0)


def is_tf32_supported() -> bool:
    """Whether the current GPU has tensor cores for TF32."""
    return is_bf16_supported()
