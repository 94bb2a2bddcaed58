"""Gets batches ready on a thread, before they are asked for."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from typing import Any

import novatorch
from novatorch import _C

from . import _worker_info

_JOIN_SECONDS = 2.0


class Prefetcher:
    """Runs an iterator on a thread, up to `depth` items ahead. Its exceptions reach the caller."""

    def __init__(self, source: Iterator[Any], depth: int, seed: int, stop: threading.Event) -> None:
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(depth):
            self._permits.put(None)
        self._stop = stop
        self._thread = threading.Thread(
            target=self._produce, args=(source, seed), name="novatorch-prefetch", daemon=True
        )
        self._thread.start()

    def _produce(self, source: Iterator[Any], seed: int) -> None:
        _C._set_single_threaded(True)
        _worker_info.this_thread.generator = novatorch.Generator().manual_seed(seed)
        while True:
            self._permits.get()
            if self._stop.is_set():
                return
            try:
                self._results.put((next(source), None))
            except BaseException as error:
                self._results.put((None, error))
                if isinstance(error, StopIteration):
                    return

    def __iter__(self) -> Prefetcher:
        return self

    def __next__(self) -> Any:
        item, error = self._results.get()
        self._permits.put(None)
        if error is None:
            return item
        try:
            raise error
        finally:
            del error  # a cycle through the traceback would keep the epoch open

    def close(self) -> None:
        """Stop the thread. One that is stuck in the data set ends when that call returns."""
        self._stop.set()
        self._permits.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(_JOIN_SECONDS)
        while not self._results.empty():
            self._results.get()
