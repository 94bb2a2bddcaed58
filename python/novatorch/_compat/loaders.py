"""PyTorch's loader iterators, which fastai starts on a stand-in for a `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from novatorch.utils.data import DataLoader, IterableDataset


class _DatasetKind:
    Map, Iterable = 0, 1


class _AsIterable(IterableDataset[Any]):
    """A `worker_init_fn` finds the attributes of the data set here."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._dataset)


class _BaseDataLoaderIter:
    """One epoch of a loader. That of `iter(loader)` is of another class."""

    def __init__(self, loader: Any) -> None:
        if not isinstance(loader, DataLoader):
            if loader._dataset_kind != _DatasetKind.Iterable or loader._auto_collation:
                raise NotImplementedError("pass a DataLoader, or a loader of ready batches")
            names = "num_workers collate_fn pin_memory timeout worker_init_fn generator"
            options = {name: getattr(loader, name) for name in names.split()}
            options["timeout"] = options["timeout"] if loader.num_workers else 0
            loader = DataLoader(_AsIterable(loader.dataset), None, **options)
        self._batches = iter(loader)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    pass


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    pass
