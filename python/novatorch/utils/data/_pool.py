"""Starts, feeds and stops a loader's worker processes."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ._channel import channel_ends, receive, send
from ._fetch import Recipe
from ._worker import END, FAILURE, serve
from ._worker_info import WorkerInfo

_GRACE_SECONDS = 0.5  # for a worker to finish its batch and flush its output before it is killed
_POLL_SECONDS = 0.1
_SIGKILL = 9


class _Worker:
    def __init__(
        self, context: Any, recipe: Recipe, info: WorkerInfo, init: Callable[[int], Any] | None
    ) -> None:
        self.id = info.id
        self.channel, far_end = channel_ends()
        with far_end:
            self.process = context.Process(
                target=serve, args=(far_end, recipe, info, init), daemon=True
            )
            self.process.start()

    def death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode or 0
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        hint = " The system may be out of memory." if code == -_SIGKILL else ""
        return RuntimeError(
            f"DataLoader worker {self.id} (pid {self.process.pid}) {how} unexpectedly.{hint} "
            "Run with num_workers=0 to see the fault in this process."
        )


def _stop(workers: list[_Worker], owner_id: int) -> None:
    if os.getpid() != owner_id:
        return
    for worker in workers:
        # Closing would not do: processes forked since then hold copies of the descriptor.
        with worker.channel, contextlib.suppress(OSError):
            worker.channel.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
    workers.clear()


class Pool:
    """Worker processes, which end when it is closed or dropped."""

    def __init__(self, loader: Any, recipe: Recipe, seed: int) -> None:
        # Forking needs no `__main__` guard in the script and no pickling of the data set.
        context = loader.multiprocessing_context or ("spawn" if sys.platform == "win32" else "fork")
        if isinstance(context, str):
            context = multiprocessing.get_context(context)
        self.workers: list[_Worker] = []
        self.epoch = 0
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid())
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, seed + number, recipe.dataset)
            self.workers.append(_Worker(context, recipe, info, loader.worker_init_fn))


class PooledBatches:
    """One epoch. The workers take tasks in turn, so the order never depends on timing."""

    def __init__(
        self, pool: Pool, tasks: Iterator[Any], loader: Any, pinned: bool, stop: threading.Event
    ) -> None:
        pool.epoch += 1
        self._pool = pool
        self._tasks = tasks
        self._timeout = loader.timeout
        self._pinned = pinned
        self._stop = stop
        self._awaited: deque[_Worker] = deque()
        for worker in itertools.chain.from_iterable([pool.workers] * loader.prefetch_factor):
            self._assign(worker)

    def __iter__(self) -> PooledBatches:
        return self

    def __next__(self) -> Any:
        while self._awaited:
            worker = self._awaited[0]
            if not self._wait_for(worker):
                break
            epoch, kind, payload = self._receive(worker)
            if epoch != self._pool.epoch:  # an earlier one was left before its end
                continue
            self._awaited.popleft()
            if kind == END:
                continue
            self._assign(worker)
            if kind != FAILURE:
                return payload
            try:
                raise payload
            finally:
                del payload  # a cycle through the traceback would keep the workers alive
        raise StopIteration

    def _assign(self, worker: _Worker) -> None:
        for task in itertools.islice(self._tasks, 1):
            with contextlib.suppress(ConnectionError):  # its death is reported in its turn
                send(worker.channel, (self._pool.epoch, task), worker.process.pid)
            self._awaited.append(worker)

    def _wait_for(self, worker: _Worker) -> bool:
        """False if the epoch was stopped first."""
        started = time.monotonic()
        if not self._pool.workers:
            raise RuntimeError("DataLoader: the workers have stopped; start a new epoch")
        while not multiprocessing.connection.wait([worker.channel], _POLL_SECONDS):
            if self._stop.is_set():
                return False
            if not worker.process.is_alive():
                raise self._give_up(worker.death())
            if self._timeout and time.monotonic() - started > self._timeout:
                raise self._give_up(
                    RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
                )
        return True

    def _receive(self, worker: _Worker) -> Any:
        try:
            return receive(worker.channel, self._pinned)
        except ConnectionError:
            raise self._give_up(worker.death()) from None
        except BaseException:  # the answer is lost, and would be waited for for ever
            self._pool.close()
            raise

    def _give_up(self, error: RuntimeError) -> RuntimeError:
        self._pool.close()
        return error
