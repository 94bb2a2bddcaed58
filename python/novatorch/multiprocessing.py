"""Python's multiprocessing, and `spawn`. `novatorch._core._sharing` tells how tensors travel."""

from __future__ import annotations

import multiprocessing
import sys
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import Connection, wait
from typing import Any

_GRACE_SECONDS = 5


class ProcessException(Exception):
    """A process of `spawn` failed. `error_index` is its number."""

    def __init__(self, msg: str, error_index: int, pid: int) -> None:
        super().__init__(msg)
        self.error_index, self.pid = error_index, pid


class ProcessRaisedException(ProcessException):
    """It raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """It exited with a status other than 0, or was killed."""


def _run(
    function: Callable[..., object], index: int, args: tuple[Any, ...], report: Connection
) -> None:
    try:
        function(index, *args)
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self) -> None:
        self.processes: list[Any] = []
        self._reports: list[Connection] = []

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def _stop_all(self) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.join(_GRACE_SECONDS)
            process.kill()

    def _failure(self, index: int) -> ProcessException | None:
        process, report = self.processes[index], self._reports[index]
        try:
            if not report.closed and report.poll():
                heading = f"\n\n-- Process {index} terminated with the following error:\n"
                return ProcessRaisedException(heading + report.recv(), index, process.pid)
        except (EOFError, BrokenPipeError):  # the second is how Windows says it
            report.close()
        if not process.exitcode:
            return None
        how = (
            f"exit code {process.exitcode}"
            if process.exitcode > 0
            else f"signal {-process.exitcode}"
        )
        return ProcessExitedException(f"process {index} terminated with {how}", index, process.pid)

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one to end, and tell whether all have. A failure stops the rest, and raises."""
        # A long traceback fills its pipe, so the pipes are watched too.
        running = [process.sentinel for process in self.processes if process.is_alive()]
        if running:
            wait(running + [report for report in self._reports if not report.closed], timeout)
        all_ended = not any(process.is_alive() for process in self.processes)
        for index in range(len(self.processes)):
            if failure := self._failure(index):
                self._stop_all()
                raise failure
        return all_ended


def spawn(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in `nprocs` new processes, and with `join` wait for them."""
    starter: Any = multiprocessing.get_context(start_method)
    context = ProcessContext()
    for index in range(nprocs):
        receiver, sender = starter.Pipe(duplex=False)
        with sender:
            process = starter.Process(target=_run, args=(fn, index, args, sender), daemon=daemon)
            process.start()
        context.processes.append(process)
        context._reports.append(receiver)
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return "file_descriptor"


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint for saving descriptors. Small tensors already share one."""
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(f"got {new_strategy!r}; pass 'file_descriptor' or 'file_system'")
