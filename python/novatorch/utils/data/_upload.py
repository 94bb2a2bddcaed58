"""Brings batches to their device: through pinned memory, on a side stream of the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor

from ._collate import map_leaves
from ._in_memory import InMemory
from .sampler import index_groups, started

# Small batches travel together: a copy and its events cost more than a whole batch's bytes do.
_UPLOAD_BYTES = 4 << 20
_UPLOAD_BATCHES = 128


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
        self._stream = novatorch.cuda.Stream._of(_C._private_stream_new(device))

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
    form: InMemory,
    batch_sampler: Any,
    uploader: Uploader,
    ahead: Callable[[Iterator[Any]], Iterator[Any]],
) -> Iterator[list[Tensor]]:
    """Batches of an in-memory data set, uploaded in groups, one group ahead of the caller.

    `ahead` runs an iterator on a thread. That only gathers: each other call there would take
    Python's lock from the training loop once more.
    """
    items = _UPLOAD_BYTES // max(1, form.item_bytes())
    was_single_threaded = _C._set_single_threaded(True)  # waking the pool costs more than it saves
    try:
        groups = started(index_groups(batch_sampler, items, _UPLOAD_BATCHES))
    finally:
        _C._set_single_threaded(was_single_threaded)
    gathered = ahead((form.gather_pinned(indices), sizes) for indices, sizes in groups)
    return _split(form, ((uploader.start(columns), sizes) for columns, sizes in gathered), uploader)


def _split(
    form: InMemory, uploads: Iterator[tuple[Upload, list[int]]], uploader: Uploader
) -> Iterator[list[Tensor]]:
    following = next(uploads, None)
    while following:
        upload, sizes = following
        columns = form.finish(uploader.claim(upload))
        following = next(uploads, None)
        # `.data` has its own version, so editing one batch in place does not void another.
        parts = ([part.data for part in column.split(sizes)] for column in columns)
        yield from map(list, zip(*parts, strict=True))
