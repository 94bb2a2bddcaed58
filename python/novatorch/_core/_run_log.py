"""The log of this process's run, for `novatorch dashboard`. docs/dashboard.md has its format.

The training thread only appends to a queue. A thread of ours waits for values from the GPU and for
the disk, and if either fails, the log ends with a warning.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import operator
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple, overload

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.cuda.streams import Event, current_stream

FORMAT = 1
FLUSH_SECONDS = 0.2
EXIT_SECONDS = 5.0
# If the disk stalls, the oldest of more records than this are dropped.
MAX_QUEUED = 1_000_000
RESERVED = frozenset({"time", "event"})


def runs_folder() -> str:
    """Where run logs are. It need not exist."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.environ.get("NOVATORCH_RUNS_DIR") or os.path.join(state, "novatorch", "runs")


class _OnItsWay(NamedTuple):
    """A value that the GPU is to copy to the host."""

    copy: Tensor
    arrived: Event


def _snapshot(name: str, value: Tensor | float) -> float | _OnItsWay:
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"log: {name} has {value.numel()} elements; pass a single number")
    if not isinstance(value, Tensor):
        if not hasattr(value, "__float__"):
            raise TypeError(f"log: {name} is a {type(value).__name__}; pass a number or a tensor")
        return float(value)
    if not value.is_cuda:
        return float(value.detach())
    copy = _C.empty(value.shape, dtype=value.dtype, device="cpu", pin_memory=True)
    copy.copy_(value.detach(), non_blocking=True)
    arrived = Event()
    arrived.record(current_stream(value.device))
    return _OnItsWay(copy, arrived)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings that float() reads."""
    if isinstance(value, _OnItsWay):
        while not value.arrived.query():  # a wait would take a kernel's error from the program
            time.sleep(0.01)
        value = float(value.copy)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _script_name() -> str:
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return "python" if script in ("", "-", "-c") else script


class RunLog:
    """One file of JSON lines."""

    def __init__(self, name: str | None = None) -> None:
        self.own_step: int | None = None  # these two are of the program's own calls of `log`
        self.own_names: set[str] = set()
        self.before_end: Callable[[RunLog], None] | None = None
        self._started, self._pid = time.time(), os.getpid()
        self._queue: collections.deque[dict[str, Any]] = collections.deque(maxlen=MAX_QUEUED)
        self._file: IO[bytes] | None = None
        self._ending, self._is_open = threading.Event(), True
        name = os.environ.get("NOVATORCH_RUN_NAME") or name or _script_name()
        rank = f", rank {_C._world_rank()}" if _C._world_rank() else ""
        self.event("start", format=FORMAT, name=name + rank, started=self._started)
        self._writer = threading.Thread(target=self._write, name="novatorch-log", daemon=True)
        self._writer.start()
        atexit.register(self._end_with_process)

    def _put(self, record: dict[str, Any]) -> None:
        if self._is_open:
            record["time"] = round(time.time() - self._started, 4)
            self._queue.append(record)

    def event(self, kind: str, **details: Any) -> None:
        """Appends a record that is not a step."""
        self._put({"event": kind, **details})

    def add(self, step: int, numbers: Mapping[str, Tensor | float]) -> None:
        """Appends the numbers of a step."""
        self._put({"step": step} | {name: _snapshot(name, x) for name, x in numbers.items()})

    def end(self, error: BaseException | None = None) -> None:
        """Says how the run ended, and waits a few seconds at most for the rest to be written."""
        if self.before_end and self._is_open:
            self.before_end(self)
        if error is None:
            self.event("end", status="finished")
        elif isinstance(error, KeyboardInterrupt):
            self.event("end", status="interrupted")
        else:
            self.event("end", status="crashed", error=f"{type(error).__name__}: {error}"[:1000])
        self._is_open = False
        self._ending.set()
        self._writer.join(EXIT_SECONDS)

    def _end_with_process(self) -> None:
        if self._pid == os.getpid():
            is_interactive = hasattr(sys, "ps1")
            self.end(None if is_interactive else getattr(sys, "last_value", None))

    def _open(self) -> IO[bytes]:
        import fcntl

        os.makedirs(runs_folder(), exist_ok=True)
        stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(self._started))
        path = os.path.join(runs_folder(), f"{stamp}-{os.urandom(4).hex()}.jsonl")
        self._file = file = open(path, "ab", buffering=0)  # noqa: SIM115
        # The lock goes with the process, which tells the dashboard of a run that was killed.
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def _flush(self, file: IO[bytes]) -> None:
        import json

        records = [self._queue.popleft() for _ in range(len(self._queue))]
        lines = [json.dumps({key: _plain(x) for key, x in record.items()}) for record in records]
        data = "".join(f"{line}\n" for line in lines).encode()
        while data:
            data = data[file.write(data) :]

    def _write(self) -> None:
        try:
            with self._open() as file:
                while not self._ending.is_set():
                    self._flush(file)
                    self._ending.wait(FLUSH_SECONDS)
                self._flush(file)
        except (OSError, RuntimeError) as error:
            self._is_open = False
            self._queue.clear()
            warnings.warn(f"the run is no longer logged: {error}", stacklevel=1)


_current: RunLog | None = None
_starting = threading.Lock()


def current() -> RunLog:
    """This process's run, which the first use starts."""
    global _current
    with _starting:
        _current = _current or RunLog()
        return _current


@contextlib.contextmanager
def run_named(name: str) -> Iterator[None]:
    """A run that lasts for a `with` block, and notes an exception that ends it."""
    global _current
    if _current:
        _current.end()
    run = _current = RunLog(name)
    try:
        yield
    except BaseException as error:
        run.end(error)
        raise
    else:
        run.end()
    finally:
        _current = None


def _leave_to_parent() -> None:
    global _current, _starting
    if _current and _current._file:
        _current._file.close()
    _current, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_leave_to_parent)


def _log_numbers(step: int | None = None, **numbers: Tensor | float) -> None:
    if reserved := RESERVED.intersection(numbers):
        raise ValueError(f"log: the name {min(reserved)!r} is taken; choose another")
    run = current()
    run.own_step = (run.own_step or 0) + 1 if step is None else operator.index(step)
    run.own_names.update(numbers)
    run.add(run.own_step, numbers)


@overload
def log(input: Tensor, /, *, out: Tensor | None = None) -> Tensor: ...
@overload
def log(*, step: int | None = None, **numbers: Tensor | float) -> None: ...
def log(*operands: Any, **keywords: Any) -> Tensor | None:
    """`log(x)` is the natural logarithm.

    `log(step=3, loss=x, ...)`, with keywords alone, adds numbers to this process's run, for
    `novatorch dashboard`. It does not wait for the GPU. Without `step`, each call is the next one.
    """
    if operands or not keywords or "input" in keywords:
        return _C.log(*operands, **keywords)
    _log_numbers(**keywords)
    return None
