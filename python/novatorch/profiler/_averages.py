"""What `profile.key_averages()` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from novatorch.profiler._kernels import Row

_SORT_KEYS = (
    "count",
    "cpu_time",
    "cpu_time_total",
    "self_cpu_time_total",
    "device_time",
    "device_time_total",
    "self_device_time_total",
    "flops",
)


@dataclass
class FunctionEventAvg:
    """The sums of a kernel or a range, in microseconds. A range has no time of its own."""

    key: str
    input_shapes: str = ""
    count: int = 0
    cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    self_device_time_total: float = 0.0
    flops: float = 0.0
    timed_count: int = 0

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

    def _add(self, row: Row) -> None:
        on_host, on_gpu = 1e6 * row.host_seconds, 1e6 * row.seconds * row.on_gpu
        self.count += row.calls
        self.timed_count += row.timed_calls
        self.cpu_time_total += on_host
        self.device_time_total += on_gpu
        self.flops += row.flops
        if not row.is_range:
            self.self_cpu_time_total += on_host
            self.self_device_time_total += on_gpu


def _time_text(microseconds: float) -> str:
    for unit, size in ("s", 1e6), ("ms", 1e3):
        if microseconds >= size:
            return f"{microseconds / size:.3f}{unit}"
    return f"{microseconds:.3f}us"


class EventList(list[FunctionEventAvg]):
    """The averages of a profile, or its single calls."""

    _rows: Sequence[Row] = ()

    @classmethod
    def of(cls, rows: Sequence[Row], by_shape: bool) -> EventList:
        """Merges the rows of one name, or of one name and set of shapes."""
        merged: dict[tuple[str, str], FunctionEventAvg] = {}
        for row in rows:
            key = row.name, row.shapes if by_shape else ""
            merged.setdefault(key, FunctionEventAvg(*key))._add(row)
        events = cls(merged.values())
        events._rows = rows
        return events

    @classmethod
    def of_trace(cls, trace: str | None, rows: Sequence[Row]) -> EventList:
        """An entry for each span of a trace. A GPU's kernel has one for the host too."""
        import json

        events = cls()
        events._rows = rows
        for span in json.loads(trace)["traceEvents"] if trace else ():
            if span["ph"] == "X":
                shapes = span.get("args", {}).get("shapes", "")
                event = FunctionEventAvg(span["name"], shapes, count=1, timed_count=1)
                kind = "cpu" if span["cat"] in ("cpu_op", "user_annotation") else "device"
                setattr(event, f"{kind}_time_total", span["dur"])
                if "annotation" not in span["cat"]:
                    setattr(event, f"self_{kind}_time_total", span["dur"])
                events.append(event)
        return events

    def key_averages(self, group_by_input_shapes: bool = False) -> EventList:
        """The sums for each kernel and range."""
        return self.of(self._rows, group_by_input_shapes)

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
        return columns, whole

    def table(
        self, sort_by: str | None = None, row_limit: int = 100, max_name_column_width: int = 55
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

        widths = [max(map(len, [title, *cells])) for title, cells in columns.items()]
        rule = ["-" * width for width in widths]
        lines = [rule, list(columns), rule, *zip(*columns.values(), strict=True), rule]
        body = ["  ".join(map(str.rjust, line, widths)) for line in lines]
        return "\n".join(body + totals) + "\n"
