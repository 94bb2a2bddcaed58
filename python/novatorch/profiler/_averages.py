"""What `profile.key_averages()` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from novatorch.profiler._kernels import Row
from novatorch.profiler._stacks import Stack

_SORT_KEYS = (
    "count",
    "cpu_time",
    "cpu_time_total",
    "self_cpu_time_total",
    "device_time",
    "device_time_total",
    "self_device_time_total",
    "flops",
    "cpu_memory_usage",
    "self_cpu_memory_usage",
    "device_memory_usage",
    "self_device_memory_usage",
)


class Recording(NamedTuple):
    """What a profile measured."""

    rows: Sequence[Row] = ()
    stacks: Sequence[Stack] = ((),)  # by site
    has_memory: bool = False


@dataclass
class FunctionEventAvg:
    """The sums of a kernel or a range, in microseconds and bytes. A range has none of its own."""

    key: str
    input_shapes: str = ""
    stack: list[str] = field(default_factory=list)
    count: int = 0
    cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    self_device_time_total: float = 0.0
    flops: float = 0.0
    timed_count: int = 0
    cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    self_device_memory_usage: int = 0

    @property
    def name(self) -> str:
        return self.key

    @property
    def cpu_time(self) -> float:
        """The mean time on the host."""
        return self.cpu_time_total / max(self.timed_count, 1)

    @property
    def device_time(self) -> float:
        """The mean time on the GPU."""
        return self.device_time_total / max(self.timed_count, 1)

    def _add(self, row: Row, has_memory: bool) -> None:
        allocated = row.allocated_bytes * has_memory
        host_bytes, gpu_bytes = (0, allocated) if row.on_gpu else (allocated, 0)
        on_host, on_gpu = 1e6 * row.host_seconds, 1e6 * row.seconds * row.on_gpu
        self.count += row.calls
        self.timed_count += row.timed_calls
        self.cpu_time_total += on_host
        self.device_time_total += on_gpu
        self.flops += row.flops
        self.cpu_memory_usage += host_bytes
        self.device_memory_usage += gpu_bytes
        if not row.is_range:
            self.self_cpu_memory_usage += host_bytes
            self.self_device_memory_usage += gpu_bytes
            self.self_cpu_time_total += on_host
            self.self_device_time_total += on_gpu


def _time_text(microseconds: float) -> str:
    for unit, size in ("s", 1e6), ("ms", 1e3):
        if microseconds >= size:
            return f"{microseconds / size:.3f}{unit}"
    return f"{microseconds:.3f}us"


def _size_text(size_bytes: int) -> str:
    for unit, size in ("GB", 2**30), ("MB", 2**20), ("KB", 2**10):
        if size_bytes >= size:
            return f"{size_bytes / size:.2f} {unit}"
    return f"{size_bytes} B"


class EventList(list[FunctionEventAvg]):
    """The averages of a profile, or its single calls."""

    _recording = Recording()

    @classmethod
    def of(cls, recording: Recording, by_shape: bool, stack_depth: int) -> EventList:
        """Merges the rows that share a name, so many innermost calls, and perhaps their shapes."""
        merged: dict[tuple[str, str, Stack], FunctionEventAvg] = {}
        for row in recording.rows:
            shapes, stack = row.shapes if by_shape else "", recording.stacks[row.site][:stack_depth]
            fresh = FunctionEventAvg(row.name, shapes, list(stack))
            merged.setdefault((row.name, shapes, stack), fresh)._add(row, recording.has_memory)
        events = cls(merged.values())
        events._recording = recording
        return events

    @classmethod
    def of_trace(cls, trace: str | None, recording: Recording) -> EventList:
        """An entry for each span of a trace. A GPU's kernel has one for the host too."""
        import json

        events = cls()
        events._recording = recording
        for span in json.loads(trace)["traceEvents"] if trace else ():
            if span["ph"] == "X":
                notes = span.get("args", {})
                shapes, stack = notes.get("shapes", ""), recording.stacks[notes.get("site", 0)]
                event = FunctionEventAvg(span["name"], shapes, list(stack), count=1, timed_count=1)
                kind = "cpu" if span["cat"] in ("cpu_op", "user_annotation") else "device"
                setattr(event, f"{kind}_time_total", span["dur"])
                if "annotation" not in span["cat"]:
                    setattr(event, f"self_{kind}_time_total", span["dur"])
                events.append(event)
        return events

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        """The sums for each kernel and range."""
        return self.of(self._recording, group_by_input_shapes, group_by_stack_n)

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def _sorted(self, sort_by: str | None) -> list[FunctionEventAvg]:
        if sort_by is None:
            return list(self)
        name = sort_by.replace("cuda", "device")
        if name not in _SORT_KEYS:
            raise ValueError(f"table: got sort_by={sort_by!r}; pass one of {', '.join(_SORT_KEYS)}")
        return sorted(self, key=lambda event: getattr(event, name), reverse=True)

    def _columns(
        self, events: list[FunctionEventAvg], kind: str, label: str
    ) -> tuple[dict[str, list[str]], float]:
        whole = sum(getattr(event, f"self_{kind}_time_total") for event in self)
        own = [getattr(event, f"self_{kind}_time_total") for event in events]
        columns = {
            f"Self {label} %": [f"{time / (whole or 1):.2%}" for time in own],
            f"Self {label}": [_time_text(time) for time in own],
            f"{label} total": [_time_text(getattr(e, f"{kind}_time_total")) for e in events],
            f"{label} time avg": [_time_text(getattr(e, f"{kind}_time")) for e in events],
        }
        for title, prefix in (f"{label} Mem", ""), (f"Self {label} Mem", "self_"):
            name = f"{prefix}{kind}_memory_usage"
            if any(getattr(event, name) for event in self):
                columns[title] = [_size_text(getattr(event, name)) for event in events]
        return columns, whole

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
    ) -> str:
        """A table in PyTorch's form. A negative `row_limit` shows every row."""
        events = self._sorted(sort_by)[: row_limit if row_limit >= 0 else None]
        columns = {"Name": [event.key[:max_name_column_width] for event in events]}
        totals = []
        for kind, label in ("cpu", "CPU"), ("device", "CUDA"):
            more, whole = self._columns(events, kind, label)
            if whole or kind == "cpu":
                columns |= more
                totals.append(f"Self {label} time total: {_time_text(whole)}")
        columns["# of Calls"] = [str(event.count) for event in events]
        if any(event.input_shapes for event in events):
            columns["Input Shapes"] = [event.input_shapes for event in events]
        if any(event.stack for event in events):
            sources = ([frame[-max_src_column_width:] for frame in e.stack] for e in events)
            columns["Source Location"] = [" < ".join(frames) for frames in sources]

        widths = [max(map(len, [title, *cells])) for title, cells in columns.items()]
        rule = ["-" * width for width in widths]
        lines = [rule, list(columns), rule, *zip(*columns.values(), strict=True), rule]
        body = ["  ".join(map(str.rjust, line, widths)) for line in lines]
        return "\n".join(body + totals) + "\n"
