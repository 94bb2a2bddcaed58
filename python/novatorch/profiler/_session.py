"""PyTorch's `profile`, with its schedule of steps."""

from __future__ import annotations

import enum
import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from novatorch import _C
from novatorch.profiler._averages import EventList, Recording
from novatorch.profiler._kernels import Row, rows
from novatorch.profiler._stacks import StackFollower


class ProfilerActivity(enum.Enum):
    """What to profile. Kernels of both devices are always measured."""

    CPU = 0
    CUDA = 2


class ProfilerAction(enum.Enum):
    """What a schedule says of a step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles (0: endless) that record their last steps."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: pass a positive `active`, and no negative number")

    def action_at(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action_at


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def kineto_available() -> bool:
    """True: `profile` works, which in PyTorch takes a library of that name."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity) if _C._cuda_device_count() else {ProfilerActivity.CPU}


class profile:
    """Profiles a `with` block, or the steps of it that `schedule` picks; call `step` after each."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
    ) -> None:
        self.activities = set(activities or ProfilerActivity)
        self.schedule = schedule or _default_schedule_fn
        self.on_trace_ready, self.record_shapes = on_trace_ready, record_shapes
        self.profile_memory, self.with_stack = profile_memory, with_stack
        self.step_num = 0
        self._follower = StackFollower()
        self._is_recording = False
        self._rows: list[Row] = []
        self._trace: str | None = None
        self._metadata: dict[str, Any] = {}

    def _follow_schedule(self) -> None:
        action = self.schedule(self.step_num)
        if action not in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            self._finish()
        elif not self._is_recording:
            if _C._profiler_is_enabled():
                raise RuntimeError("profile: the profiler is already on; stop or disable it first")
            _C._profiler_reset()
            _C._profiler_enable(True, self.record_shapes)
            self._is_recording = True
            if self.with_stack:
                self._follower.start()

    def _finish(self) -> None:
        if not self._is_recording:
            return
        self._is_recording = False
        if self.with_stack:
            self._follower.stop()
        _C._profiler_disable()
        self._rows, self._trace = rows(), _C._profiler_trace()
        _C._profiler_reset()
        if self.on_trace_ready:
            self.on_trace_ready(self)

    def start(self) -> None:
        """Begins, as entering the block does."""
        self._follow_schedule()

    def stop(self) -> None:
        """Ends, and waits for the kernels that were recorded."""
        self._finish()

    def step(self) -> None:
        """Tells the schedule that a step has ended."""
        if self.schedule(self.step_num) is ProfilerAction.RECORD_AND_SAVE:
            self._finish()
        self.step_num += 1
        self._follow_schedule()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _recording(self) -> Recording:
        latest = rows() if self._is_recording else self._rows
        return Recording(latest, self._follower.stacks, self.profile_memory)

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        """The sums for each kernel and range of the latest recording."""
        return EventList.of(self._recording(), group_by_input_shape, group_by_stack_n)

    def events(self) -> EventList:
        """An entry for each call of a kernel or a range in the latest finished recording."""
        return EventList.of_trace(self._trace, self._recording())

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Writes the microseconds of each call stack, in the folded form of flame graphs."""
        name = metric.replace("cuda", "device")
        if name not in ("self_cpu_time_total", "self_device_time_total") or not self.with_stack:
            raise ValueError(
                f"export_stacks: got {metric=} and with_stack={self.with_stack}; profile with "
                "with_stack=True, and pass self_cpu_time_total or self_cuda_time_total"
            )
        with open(path, "w", encoding="utf-8") as file:
            for event in self.key_averages(group_by_stack_n=sys.maxsize):
                if microseconds := math.ceil(getattr(event, name)):
                    frames = ";".join([*reversed(event.stack), event.key])
                    print(frames.replace(" ", "_"), microseconds, file=file)

    def add_metadata(self, key: str, value: str) -> None:
        """Puts a note into the traces that are exported."""
        self._metadata[key] = value

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the latest recording for Perfetto, compressed if the name ends in .gz."""
        import gzip
        import json

        if self._trace is None:
            raise RuntimeError(
                "export_chrome_trace: nothing was recorded yet; call it after the end"
            )
        text = self._trace
        if self._metadata or self.with_stack:
            trace = json.loads(text) | self._metadata
            for notes in (span.get("args", {}) for span in trace["traceEvents"]):
                if site := notes.pop("site", 0):
                    notes["Call stack"] = ";".join(self._follower.stacks[site])
            text = json.dumps(trace)
        data = text.encode()
        with open(path, "wb") as file:
            file.write(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each recording to a new file in that folder."""

    def write(session: profile) -> None:
        import socket

        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        session.export_chrome_trace(os.path.join(dir_name, name))

    return write
