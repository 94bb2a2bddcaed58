"""Gets batches ready before they are asked for: on a thread, and on a side stream of the GPU."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor

from . import _worker_info
from ._collate import map_leaves
from ._in_memory import InMemory

# Small batches travel together: a copy and its events cost more than a whole batch's bytes do.
_UPLOAD_BYTES = 4 << 20
_UPLOAD_BATCHES = 128
_JOIN_SECONDS = 2.0


def _pin_leaf(value: Any) -> Any:
    if isinstance(value, Tensor) and value.device.type != "cpu":
        return value
    return value.pin_memory() if hasattr(value, "pin_memory") else value


def pin(batch: Any) -> Any:
    """Put each tensor in pinned memory, and any other object that has a `pin_memory` method."""
    return map_leaves(_pin_leaf, batch)


def move(device: novatorch.device, batch: Any) -> Any:
    """Copy each tensor to `device`, plainly."""
    return map_leaves(lambda leaf: leaf.to(device) if isinstance(leaf, Tensor) else leaf, batch)


class Upload(NamedTuple):
    """A batch on its way to the GPU."""

    batch: Any
    copies: list[Tensor]
    done: novatorch.cuda.Event


class Uploader:
    """Copies batches to one GPU on a side stream, so that copying overlaps computing."""

    def __init__(self, device: novatorch.device) -> None:
        self.device = device
        self._stream = novatorch.cuda.Stream(device)

    def start(self, batch: Any) -> Upload:
        """Begin the copies. This may run on any thread."""
        copies = []

        def copy(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            if leaf.device.type != "cpu":  # made on the current stream, so it must move on that
                return leaf.to(self.device)
            with novatorch.cuda.stream(self._stream):
                copies.append(leaf.pin_memory().to(self.device, non_blocking=True))
            return copies[-1]

        return Upload(map_leaves(copy, batch), copies, self._stream.record_event())

    def claim(self, upload: Upload) -> Any:
        """Hand the batch over to the caller's stream."""
        stream = novatorch.cuda.current_stream(self.device)
        stream.wait_event(upload.done)
        for tensor in upload.copies:
            tensor.record_stream(stream)
        return upload.batch


def gather_to_gpu(
    form: InMemory, tasks: Iterator[Any], uploader: Uploader
) -> Iterator[list[Tensor]]:
    """Batches of an in-memory data set, uploaded in groups, one group ahead of the caller.

    The work is so small that a thread loses more to Python's lock than it hides, and waking the
    CPU's pool would cost more than it saves.
    """

    def start_group() -> tuple[Upload, list[int]] | None:
        group = [form.locate(task) for task in itertools.islice(tasks, 1)]
        if not group:
            return None
        count = min(_UPLOAD_BATCHES, _UPLOAD_BYTES // max(1, len(group[0]) * form.item_bytes()))
        group += map(form.locate, itertools.islice(tasks, max(0, count - 1)))
        was_single_threaded = _C._set_single_threaded(True)
        try:
            return uploader.start(form.gather(novatorch.cat(group))), list(map(len, group))
        finally:
            _C._set_single_threaded(was_single_threaded)

    following = start_group()
    while following:
        upload, sizes = following
        columns = form.finish(uploader.claim(upload))
        following = start_group()
        for parts in zip(*(column.split(sizes) for column in columns), strict=True):
            # `.data` has its own version, so editing one batch in place does not void another.
            yield [part.data for part in parts]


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
