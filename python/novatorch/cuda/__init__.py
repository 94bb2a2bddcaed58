"""NVIDIA's GPUs: devices, streams, events, memory and seeds. Importing it opens no driver."""

import importlib as _importlib
import typing as _typing

from novatorch._C import OutOfMemoryError, empty_cache
from novatorch._core._typed_tensors import type_named as _type_named
from novatorch.cuda import amp, kernel_cache, matmul, nvtx
from novatorch.cuda._warmup import get_warmup_error, is_warmup_done, warmup
from novatorch.cuda.compatibility import (
    check_driver_compatibility,
    get_arch_list,
    get_driver_requirements,
    get_fallback_archs,
    get_gencode_flags,
    get_recommended_arch,
)
from novatorch.cuda.devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from novatorch.cuda.kernel import Kernel
from novatorch.cuda.memory import (
    caching_allocator_alloc,
    caching_allocator_delete,
    get_allocator_backend,
    get_per_process_memory_fraction,
    ipc_collect,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from novatorch.cuda.random import (
    default_generators,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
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
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
BoolTensor = _type_named("torch.cuda.BoolTensor")
ByteTensor = _type_named("torch.cuda.ByteTensor")
CharTensor = _type_named("torch.cuda.CharTensor")
ShortTensor = _type_named("torch.cuda.ShortTensor")
IntTensor = _type_named("torch.cuda.IntTensor")
LongTensor = _type_named("torch.cuda.LongTensor")
HalfTensor = _type_named("torch.cuda.HalfTensor")
BFloat16Tensor = _type_named("torch.cuda.BFloat16Tensor")
FloatTensor = _type_named("torch.cuda.FloatTensor")
DoubleTensor = _type_named("torch.cuda.DoubleTensor")

# These load on first use, to keep the import short.
if _typing.TYPE_CHECKING:
    from novatorch.cuda.graphs import (
        CUDAGraph,
        graph,
        graph_pool_handle,
        is_current_stream_capturing,
        make_graphed_callables,
    )
    from novatorch.cuda.monitoring import (
        clock_rate,
        device_memory_used,
        list_gpu_processes,
        memory_usage,
        power_draw,
        temperature,
        utilization,
    )


def __getattr__(name: str) -> _typing.Any:
    if name.endswith("Storage"):
        homes = [_importlib.import_module("novatorch.storage").CUDA_CLASSES]
    else:
        modules = ("graphs", "monitoring") if name in __all__ else ()
        homes = [vars(_importlib.import_module(f"{__name__}.{module}")) for module in modules]
    for home in homes:
        if name in home:
            return globals().setdefault(name, home[name])
    raise AttributeError(name)


__all__ = [
    "caching_allocator_alloc",
    "caching_allocator_delete",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "memory_stats_as_nested_dict",
    "reset_accumulated_memory_stats",
    "set_per_process_memory_fraction",
    "device_of",
    "init",
    "seed",
    "seed_all",
    "get_arch_list",
    "get_gencode_flags",
    "reset_max_memory_cached",
    "CharTensor",
    "ShortTensor",
    "CUDAGraph",
    "graph",
    "graph_pool_handle",
    "is_current_stream_capturing",
    "make_graphed_callables",
    "clock_rate",
    "device_memory_used",
    "list_gpu_processes",
    "memory_usage",
    "power_draw",
    "temperature",
    "utilization",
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
