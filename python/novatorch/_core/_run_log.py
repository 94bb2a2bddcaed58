"""The log of this process's run, for `novatorch dashboard`. docs/dashboard.md has its format.

The training thread only appends to a queue. A thread of ours waits for values from the GPU and for
the disk, and if either fails, the log ends with a warning. A forked child has no GPU and is often
killed once its work is done, so it writes each record at once.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import math
import operator
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple, NoReturn, overload

from novatorch import _C
from novatorch._core._files import try_lock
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
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME"
    state = os.environ.get(variable) or os.path.expanduser("~/.local/state")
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


def _ending(status: int | str | BaseException | None) -> dict[str, Any]:
    """The last record, for an exit status or the exception that ended the run."""
    if isinstance(status, SystemExit):
        status = status.code if isinstance(status.code, int | None) else 1
    if isinstance(status, KeyboardInterrupt):
        return {"event": "end", "status": "interrupted"}
    if isinstance(status, BaseException):
        error = f"{type(status).__name__}: {status}"[:1000]
    elif status:
        error = f"The process exited with status {status}."
    else:
        return {"event": "end", "status": "finished"}
    return {"event": "end", "status": "crashed", "error": error}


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
        self._writer = threading.Thread(target=self._write, name="novatorch-log", daemon=True)
        self._flushing = threading.Lock()
        self.event("start", format=FORMAT, name=name + rank, started=self._started)
        if not _is_forked:
            self._writer.start()
        atexit.register(self._end_with_process)
        multiprocessing = sys.modules.get("multiprocessing")
        if _is_forked or (multiprocessing and multiprocessing.parent_process()):
            os._exit = _end_and_exit  # a child leaves through it, and so skips the exit handlers

    def _stamped(self, record: dict[str, Any]) -> dict[str, Any]:
        return record | {"time": round(time.time() - self._started, 4)}

    def _put(self, record: dict[str, Any]) -> None:
        if self._is_open:
            self._queue.append(self._stamped(record))
            if _is_forked:
                self._flush()

    def event(self, kind: str, **details: Any) -> None:
        """Appends a record that is not a step."""
        self._put({"event": kind, **details})

    def add(self, step: int, numbers: Mapping[str, Tensor | float]) -> None:
        """Appends the numbers of a step."""
        self._put({"step": step} | {name: _snapshot(name, x) for name, x in numbers.items()})

    def _drain(self) -> IO[bytes] | None:
        """Takes no more records. Returns the file, if all are written within a few seconds."""
        if self._pid != os.getpid():
            return None
        if self.before_end and self._is_open:
            self.before_end(self)
        self._is_open = False
        self._ending.set()
        if self._writer.is_alive():
            self._writer.join(EXIT_SECONDS)
        return None if self._writer.is_alive() else self._file

    def end(self, status: int | BaseException | None = None) -> None:
        """Says how the run ended: with that exit status or exception."""
        if file := self._drain():
            self._queue.append(self._stamped(_ending(status)))
            self._flush()
            file.close()
            self._file = None

    def _end_with_process(self) -> None:
        if not hasattr(sys, "ps1") and (error := getattr(sys, "last_value", None)):
            self.end(error)
        elif file := self._drain():
            success, failure = (json.dumps(self._stamped(_ending(x))) + "\n" for x in (0, "%"))
            kept = os.dup(file.fileno())
            if sys.platform == "win32":  # where the extension may have another C runtime
                import msvcrt

                kept = msvcrt.get_osfhandle(kept)
            if not _C._append_at_exit(kept, success, *failure.split("%")):
                self.end()
            file.close()
            self._file = None

    def _open(self) -> IO[bytes]:
        os.makedirs(runs_folder(), exist_ok=True)
        stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(self._started))
        path = os.path.join(runs_folder(), f"{stamp}-{os.urandom(4).hex()}.jsonl")
        file = open(path, "ab", buffering=0)  # noqa: SIM115
        # The lock goes with the process, which tells the dashboard of a run that was killed.
        try_lock(file.fileno())
        return file

    def _flush(self) -> bool:
        """False if the log has failed."""
        try:
            with self._flushing:
                file = self._file = self._file or self._open()
                records = [self._queue.popleft() for _ in range(len(self._queue))]
                lines = [json.dumps({key: _plain(x) for key, x in r.items()}) for r in records]
                data = "".join(f"{line}\n" for line in lines).encode()
                while data:
                    data = data[file.write(data) :]
        except (OSError, RuntimeError) as error:
            if self._file:
                self._file.close()
            self._is_open, self._file = False, None
            self._queue.clear()
            warnings.warn(f"the run is no longer logged: {error}", stacklevel=1)
        return self._file is not None

    def _write(self) -> None:
        """It must import nothing: a child that is forked meanwhile would wait for that for ever."""
        is_last = False
        while self._flush() and not is_last:
            is_last = self._ending.wait(FLUSH_SECONDS)


_current: RunLog | None = None
_starting = threading.Lock()
_is_forked = False
_exit = os._exit


def _end_and_exit(status: int) -> NoReturn:
    try:
        if _current:
            _current.end(status)
    finally:
        _exit(status)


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
    global _current, _starting, _is_forked
    if _current and _current._file:
        _current._file.close()
    _current, _starting, _is_forked = None, threading.Lock(), True


if sys.platform != "win32":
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
