"""PyTorch's `profile`, with its schedule of steps."""

from __future__ import annotations

import enum
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from novatorch import _C
from novatorch.profiler._averages import EventList
from novatorch.profiler._kernels import Row, rows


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
        if profile_memory or with_stack or with_modules:
            raise NotImplementedError(
                "profile: profile_memory, with_stack and with_modules are not supported; leave "
                "them out, and see cuda.memory_stats and record_function"
            )
        self.activities = set(activities or ProfilerActivity)
        self.schedule = schedule or _default_schedule_fn
        self.on_trace_ready, self.record_shapes = on_trace_ready, record_shapes
        self.step_num = 0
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

    def _finish(self) -> None:
        if not self._is_recording:
            return
        self._is_recording = False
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

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        """The sums for each kernel and range of the latest recording."""
        return EventList.of(rows() if self._is_recording else self._rows, group_by_input_shape)

    def events(self) -> EventList:
        """An entry for each call of a kernel or a range in the latest finished recording."""
        return EventList.of_trace(self._trace, self._rows)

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
        text = (
            json.dumps(json.loads(self._trace) | self._metadata) if self._metadata else self._trace
        )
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
