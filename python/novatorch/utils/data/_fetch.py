"""Makes one batch at a time, in the caller's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .dataset import IterableDataset, fetch_items
from .sampler import in_batches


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
            return self._fetch
        stream: Iterator[Any] = iter(self.dataset)
        if self.batched:
            stream = in_batches(stream, self.batch_size, self.drop_last)
        return lambda task: self.collate(next(stream))

    def _fetch(self, task: Any) -> Any:
        try:
            items = fetch_items(self.dataset, task) if self.batched else self.dataset[task]
        except StopIteration as error:
            raise RuntimeError(
                "DataLoader: the data set's __getitem__ raised StopIteration"
            ) from error
        return self.collate(items)
