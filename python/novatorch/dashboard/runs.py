"""Reads run logs while other processes write them. Whatever a file holds, nothing here raises."""

from __future__ import annotations

import json
import math
import os
import threading
from collections import OrderedDict
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from novatorch._core._files import try_lock
from novatorch._core._run_log import FORMAT

Record = dict[str, Any]

MAX_RUNS = 200
MAX_OPEN_RUNS = 16
MAX_METRICS = 64
BUCKETS = 600
CHUNK_BYTES = 1 << 17  # whose records fit in the processor's cache
EDGE_BYTES = 1 << 16  # of a file's head and tail, which are enough for its summary
KERNEL_NUMBERS = ("calls", "timed_calls", "seconds", "bytes", "flops", "limit_seconds")


def _parse_line(line: bytes) -> object:
    """Unlike orjson, it takes a name that came from a path and is no Unicode."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _parse(lines: bytes) -> list[Record]:
    """The records of whole lines. Damaged ones are left out."""
    try:
        records = orjson.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")
    except ValueError:
        records = [_parse_line(line) for line in lines.splitlines()]
    return [record for record in records if type(record) is dict]


def _number(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _column(records: list[Record], key: str) -> np.ndarray:
    try:
        return np.fromiter(map(itemgetter(key), records), float, len(records))
    except (KeyError, TypeError, ValueError, OverflowError):
        return np.array([_number(record.get(key)) for record in records])


def _piece(steps: list[Record], when: np.ndarray, name: str) -> np.ndarray:
    """The columns of `when` whose records have this number, with a row of its values."""
    try:
        return np.vstack([when, np.fromiter(map(itemgetter(name), steps), float, len(steps))])
    except (KeyError, TypeError, ValueError, OverflowError):
        having = [position for position, record in enumerate(steps) if name in record]
        return np.vstack([when[:, having], _column([steps[i] for i in having], name)])


def _for_json(value: object) -> float | str:
    number = _number(value)
    return number if math.isfinite(number) else str(number)


def _is_being_written(descriptor: int) -> bool:
    try:
        return not try_lock(descriptor, only_ask=True)
    except OSError:
        return True


def _summarize(path: Path) -> Record | None:
    with path.open("rb") as file:
        head = _parse(file.readline(EDGE_BYTES))
        if not head or head[0].get("event") != "start":
            return None
        # Asked first: a run that ends after this is read with its last line.
        is_live = _is_being_written(file.fileno())
        file.seek(max(file.seek(0, os.SEEK_END) - EDGE_BYTES, 0))
        tail = _parse(file.read().rpartition(b"\n")[0])
    last = {key: value for record in tail if "step" in record for key, value in record.items()}
    ending = next((record for record in tail if record.get("event") == "end"), None)
    if head[0].get("format") != FORMAT:
        last, ending = {}, {"status": "unreadable", "error": "Another novatorch wrote this log."}
    elif not ending:
        lost = {"status": "crashed", "error": "The process was killed, or could not write its log."}
        ending = {"status": "running"} if is_live else lost
    return {
        "id": path.stem,
        "name": str(head[0].get("name", path.stem)),
        "started": _for_json(head[0].get("started")),
        "seconds": _for_json(tail[-1].get("time") if tail else 0),
        "status": str(ending.get("status")),
        "error": str(ending.get("error", "")),
        "step": _for_json(last["step"]) if last else None,
        "loss": _for_json(last["loss"]) if "loss" in last else None,
    }


def _curve(steps: np.ndarray, values: np.ndarray) -> Record:
    """At most BUCKETS points, each with the extremes of its steps, so that spikes stay."""
    starts = np.unique(np.linspace(0, len(steps), BUCKETS, endpoint=False).astype(int))
    ends = np.append(starts[1:], len(steps))
    is_finite = np.isfinite(values)
    finite = np.where(is_finite, values, np.nan)
    counts = np.add.reduceat(is_finite, starts, dtype=int)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(np.where(is_finite, values, 0), starts) / counts
    columns = {
        "mean": means,
        "low": np.fmin.reduceat(finite, starts),
        "high": np.fmax.reduceat(finite, starts),
    }
    return {
        "step": steps[ends - 1].tolist(),
        "broken": (counts < ends - starts).tolist(),
        "last": _for_json(values[-1]),
    } | {key: [x if math.isfinite(x) else None for x in xs.tolist()] for key, xs in columns.items()}


def _rates(steps: np.ndarray, times: np.ndarray) -> Record | None:
    """Steps a second, over spans long enough to even out a GPU's queue."""
    span = max(0.5, (times[-1] - times[0]) / BUCKETS)
    _, marks = np.unique(times // span, return_index=True)
    if len(marks) < 2:
        return None
    return _curve(steps[marks[1:]], np.diff(steps[marks]) / np.diff(times[marks]))


class _Follower:
    """What has been read of one log."""

    def __init__(self, path: Path) -> None:
        self.path, self.offset = path, 0
        self.metrics: dict[str, list[np.ndarray]] = {}  # pieces with rows of step, time and value
        self.kernels: list[Record] = []
        self.details: Record = {"metrics": {}, "rate": None, "kernels": []}

    def _take(self, records: list[Record]) -> None:
        steps = [record for record in records if "step" in record]
        events = records if len(steps) < len(records) else []
        for table in [r.get("rows") for r in events if r.get("event") == "kernels"][-1:]:
            self.kernels = [
                {"name": str(row.get("name")), "shapes": str(row.get("shapes", ""))}
                | {"on_gpu": bool(row.get("on_gpu"))}
                | {key: _for_json(row.get(key)) for key in KERNEL_NUMBERS}
                for row in (table if isinstance(table, list) else [])
                if isinstance(row, dict)
            ]
        when = np.stack([_column(steps, "step"), _column(steps, "time")])
        for name in sorted(set().union(*steps) - {"step", "time"}):
            if name in self.metrics or len(self.metrics) < MAX_METRICS:
                piece = _piece(steps, when, name)
                self.metrics.setdefault(name, []).append(piece[:, np.isfinite(piece[:2]).all(0)])

    def _describe(self) -> Record:
        self.metrics = {name: [np.hstack(pieces)] for name, pieces in self.metrics.items()}
        wholes = {name: whole for name, (whole,) in self.metrics.items() if whole.size}
        longest = max(wholes.values(), key=np.size, default=None)
        return {
            "metrics": {name: _curve(whole[0], whole[2]) for name, whole in wholes.items()},
            "rate": None if longest is None else _rates(longest[0], longest[1]),
            "kernels": self.kernels,
        }

    def catch_up(self) -> None:
        """Reads the new lines. A last line that is torn waits for its end."""
        before = self.offset
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while chunk := file.read(CHUNK_BYTES) + file.readline():
                lines = chunk[: chunk.rfind(b"\n") + 1]
                self._take(_parse(lines))
                self.offset += len(lines)
                if len(lines) < len(chunk):
                    break
        if self.offset != before:
            self.details = self._describe()


class Runs:
    """The runs in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._summaries: dict[Path, tuple[int, Record]] = {}
        self._followers: OrderedDict[str, _Follower] = OrderedDict()
        self._lock = threading.Lock()

    def _paths(self) -> list[Path]:
        """The newest first, since a name starts with its time."""
        return sorted(self.folder.glob("*.jsonl"), reverse=True)[:MAX_RUNS]

    def _summary(self, path: Path) -> tuple[int, Record] | None:
        try:
            size = path.stat().st_size
            known = self._summaries.get(path)
            if known and known[0] == size and known[1]["status"] != "running":
                return known
            summary = _summarize(path) if path.is_file() else None
        except OSError:
            return None
        return (size, summary) if summary else None

    def summaries(self) -> list[Record]:
        """The name, status, last step and last loss of each run."""
        self._summaries = {path: found for path in self._paths() if (found := self._summary(path))}
        return [summary for _, summary in self._summaries.values()]

    def details(self, run_id: str) -> Record | None:
        """A run's curves and kernel table; the same object while nothing changes. None if gone."""
        path = next((path for path in self._paths() if path.stem == run_id), None)
        with self._lock:
            follower = self._followers.pop(run_id, None)
            try:
                if path is None or not path.is_file():
                    return None
                if follower is None or path.stat().st_size < follower.offset:
                    follower = _Follower(path)
                follower.catch_up()
            except OSError:
                return None
            self._followers[run_id] = follower
            if len(self._followers) > MAX_OPEN_RUNS:
                self._followers.popitem(last=False)
            return follower.details
