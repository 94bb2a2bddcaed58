"""Where the time goes: our own `Profiler`, and PyTorch's `profile` over the same measurements."""

from novatorch.profiler._averages import EventList, FunctionEventAvg
from novatorch.profiler._kernels import Profiler, Row, record_function
from novatorch.profiler._session import (
    ProfilerAction,
    ProfilerActivity,
    profile,
    schedule,
    tensorboard_trace_handler,
)

__all__ = [
    "EventList",
    "FunctionEventAvg",
    "Profiler",
    "ProfilerAction",
    "ProfilerActivity",
    "Row",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]
