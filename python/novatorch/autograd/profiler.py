"""The older face of `novatorch.profiler`."""

from __future__ import annotations

import os
from typing import Any

from novatorch import profiler
from novatorch.profiler import EventList, FunctionEventAvg, record_function

__all__ = ["EventList", "FunctionEventAvg", "emit_nvtx", "profile", "record_function"]


class profile(profiler.profile):
    """Profiles a `with` block. Kernels of both devices are always measured."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        use_cpu: bool = True,
        use_kineto: bool = False,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
    ) -> None:
        super().__init__(
            schedule=None if enabled else lambda step: profiler.ProfilerAction.NONE,
            record_shapes=record_shapes,
            with_flops=with_flops,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_modules=with_modules,
        )

    @property
    def function_events(self) -> EventList:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The time of all kernels on the host, in microseconds."""
        return self.key_averages().self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        """The table of `key_averages()`."""
        return self.key_averages().table(*args, **kwargs)

    __str__ = table


class emit_nvtx:
    """Marks a block for Nsight. It needs NOVATORCH_NVTX=1, which gives every op a range."""

    def __init__(self, enabled: bool = True, record_shapes: bool = False) -> None:
        if enabled and (record_shapes or os.environ.get("NOVATORCH_NVTX", "0") == "0"):
            raise RuntimeError("emit_nvtx: run with NOVATORCH_NVTX=1, and without record_shapes")

    def __enter__(self) -> emit_nvtx:
        return self

    def __exit__(self, *exception: object) -> None:
        pass
