"""NVIDIA's GPUs: devices, streams, events, memory and seeds. Importing it opens no driver."""

from novatorch._C import OutOfMemoryError, empty_cache
from novatorch._core._typed_tensors import type_named as _type_named
from novatorch.cuda import amp, kernel_cache, matmul, nvtx
from novatorch.cuda._warmup import get_warmup_error, is_warmup_done, warmup
from novatorch.cuda.compatibility import (
    check_driver_compatibility,
    get_driver_requirements,
    get_fallback_archs,
    get_recommended_arch,
)
from novatorch.cuda.devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    get_device_capability,
    get_device_name,
    get_device_properties,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from novatorch.cuda.kernel import Kernel
from novatorch.cuda.memory import (
    ipc_collect,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_peak_memory_stats,
)
from novatorch.cuda.random import (
    default_generators,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    set_rng_state,
    set_rng_state_all,
)
from novatorch.cuda.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)

memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats
BoolTensor = _type_named("torch.cuda.BoolTensor")
ByteTensor = _type_named("torch.cuda.ByteTensor")
IntTensor = _type_named("torch.cuda.IntTensor")
LongTensor = _type_named("torch.cuda.LongTensor")
HalfTensor = _type_named("torch.cuda.HalfTensor")
BFloat16Tensor = _type_named("torch.cuda.BFloat16Tensor")
FloatTensor = _type_named("torch.cuda.FloatTensor")
DoubleTensor = _type_named("torch.cuda.DoubleTensor")

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "Kernel",
    "LongTensor",
    "OutOfMemoryError",
    "Stream",
    "StreamContext",
    "amp",
    "can_device_access_peer",
    "check_driver_compatibility",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_driver_requirements",
    "get_fallback_archs",
    "get_recommended_arch",
    "get_rng_state",
    "get_rng_state_all",
    "get_warmup_error",
    "initial_seed",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_tf32_supported",
    "is_warmup_done",
    "kernel_cache",
    "manual_seed",
    "manual_seed_all",
    "matmul",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "nvtx",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
    "warmup",
]
