"""The process's one profiler, and named ranges."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import NamedTuple, TextIO

from novatorch import _C
from novatorch._core import _run_log
from novatorch._core._tensor import Tensor
from novatorch.autograd import passes

# How often the memory and the kernel table go to the run log. The table is long, so after its first
# minutes a run logs it less and less often.
REPORT_SECONDS = 1.0
REPORT_SHARE_OF_AGE = 0.01


class Row(NamedTuple):
    """The sums of one kernel or range. novatorch/profiler.h describes the members."""

    name: str
    shapes: str
    is_range: bool
    on_gpu: bool
    site: int
    calls: int
    allocated_bytes: int
    timed_calls: int
    seconds: float
    host_seconds: float
    bytes: float
    flops: float
    limit_seconds: float


def rows(wait: bool = True) -> list[Row]:
    """Every row, the longest first."""
    return [Row(*row) for row in _C._profiler_rows(wait)]


def _log_kernels(run: _run_log.RunLog) -> None:
    with contextlib.suppress(RuntimeError):  # a GPU that has failed tells the program itself
        run.event("kernels", rows=[row._asdict() for row in rows(wait=False) if not row.is_range])


class Profiler:
    """Times every kernel of the process. While it is on, training is logged for the dashboard."""

    def __init__(self) -> None:
        self._started = self._next_report = 0.0
        self._backward_passes = 0
        self._run: _run_log.RunLog | None = None

    @staticmethod
    @functools.cache
    def instance() -> Profiler:
        """The profiler of this process."""
        return Profiler()

    @property
    def enabled(self) -> bool:
        """Whether it is measuring."""
        return _C._profiler_is_enabled()

    def enable(self, *, record_shapes: bool = False) -> None:
        """Starts or resumes. With `record_shapes`, each set of input shapes has its own row."""
        _C._profiler_enable(False, record_shapes)
        self._started = time.monotonic()
        passes.after_backward = self._note_backward

    def disable(self) -> None:
        """Stops. What was measured stays."""
        if self._run:
            _log_kernels(self._run)
            self._run.before_end = None
        self._run = None
        _C._profiler_disable()
        passes.after_backward = None

    def reset(self) -> None:
        """Forgets what was measured."""
        _C._profiler_reset()

    def kernels(self) -> list[Row]:
        """A row for each kernel, the longest first. It waits for those that are still running."""
        return [row for row in rows() if not row.is_range]

    def print_report(self, file: TextIO | None = None) -> None:
        """Prints each kernel's calls, time, GB/s, TFLOP/s and share of the card's limit."""
        print(_C._profiler_report(), end="", file=file)

    def _note_backward(self, root: Tensor) -> None:
        """A backward pass counts as a step, until the program logs steps of its own."""
        run, now = _run_log.current(), time.monotonic()
        run.before_end, self._run = _log_kernels, run
        self._backward_passes += 1
        numbers: dict[str, Tensor | float] = {}
        loss = getattr(root, "_unscaled", root)
        if loss.numel() == 1 and not loss.is_complex() and "loss" not in run.own_names:
            numbers["loss"] = loss
        if now >= self._next_report:
            pause = max(REPORT_SECONDS, REPORT_SHARE_OF_AGE * (now - self._started))
            self._next_report = now + pause
            numbers["memory_gib"] = _C._memory_stats(root.device)[2] / 2**30
            _log_kernels(run)
        if numbers:
            run.add(self._backward_passes if run.own_step is None else run.own_step, numbers)


class record_function(contextlib.ContextDecorator):
    """Names a part of the program in profiles and, under NOVATORCH_NVTX=1, in Nsight."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name if args is None else f"{name} {args}"

    def __enter__(self) -> record_function:
        _C._range_begin(self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._range_end()
