"""Makes one batch at a time, in the caller's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .dataset import IterableDataset, fetch_items
from .sampler import OnePass, next_batch


class Recipe(NamedTuple):
    """All that is needed to turn tasks into batches. A task is what the loader's sampler yields."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int  # for an iterable data set
    drop_last: bool

    def begin_epoch(self) -> Callable[[Any], Any]:
        """The function from a task to its batch. At a stream's end it raises StopIteration."""
        if not isinstance(self.dataset, IterableDataset):
            return lambda task: _without_ending(self._fetch, task)
        stream = OnePass(self.dataset)
        return lambda task: _without_ending(self.collate, self._take(stream))

    def _take(self, stream: OnePass) -> Any:
        if not self.batched:
            return next(stream)
        if batch := next_batch(stream, self.batch_size, self.drop_last):
            return batch
        raise StopIteration

    def _fetch(self, task: Any) -> Any:
        return self.collate(fetch_items(self.dataset, task) if self.batched else self.dataset[task])


def _without_ending(function: Callable[[Any], Any], argument: Any) -> Any:
    """A stray StopIteration would pass for the end of the data, and lose the rest in silence."""
    try:
        return function(argument)
    except StopIteration as error:
        raise RuntimeError(
            "DataLoader: the data set's __getitem__, or collate_fn, raised StopIteration"
        ) from error
