"""Where the time goes: our own `Profiler`, and PyTorch's `profile` over the same measurements."""

from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.profiler import _session
from novatorch.profiler._averages import EventList, FunctionEventAvg
from novatorch.profiler._kernels import Profiler, Row, record_function
from novatorch.profiler._session import (
    ProfilerAction,
    ProfilerActivity,
    kineto_available,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "EventList",
    "FunctionEventAvg",
    "Profiler",
    "ProfilerAction",
    "ProfilerActivity",
    "Row",
    "kineto_available",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

_also_import_as(_session, __name__, "profiler")
