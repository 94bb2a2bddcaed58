"""The kinds of data set, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import novatorch
from novatorch import Tensor

from ._in_memory import InMemory, in_memory_form

Item_co = TypeVar("Item_co", covariant=True)


class Dataset(Generic[Item_co]):
    """Items by index. A subclass defines `__getitem__`, and usually `__len__`.

    It may also define `__getitems__(indices)`, which returns the items of one batch as a list.
    """

    def __getitem__(self, index: Any) -> Item_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[Item_co]) -> Dataset[Item_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Item_co], Iterable[Item_co]):
    """A stream of items. Each worker iterates over its own copy: see `get_worker_info`."""

    def __add__(self, other: Dataset[Item_co]) -> Dataset[Item_co]:
        return ChainDataset([self, other])


def fetch_items(dataset: Any, indices: Iterable[Any]) -> Any:
    """The items of one batch, through `__getitems__` where the data set has it."""
    fetch_many = getattr(dataset, "__getitems__", None)
    return fetch_many(indices) if fetch_many else [dataset[index] for index in indices]


def _common_length(owner: str, parts: Iterable[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(
            f"{owner}: got parts of lengths {lengths}; pass at least one, all equally long"
        )
    return lengths[0]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Item i is the tuple of each tensor's row i."""

    def __init__(self, *tensors: Tensor) -> None:
        _common_length("TensorDataset", tensors)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _in_memory(self) -> InMemory:
        return InMemory(self.tensors)


class StackDataset(Dataset[Any]):
    """Item i is the tuple of each data set's item i, or a dict if they are passed by name."""

    def __init__(self, *datasets: Dataset[Any], **named: Dataset[Any]) -> None:
        if datasets and named:
            raise ValueError("StackDataset: pass the data sets all by position or all by name")
        self.datasets = datasets or named
        self._length = _common_length("StackDataset", datasets or named.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[Item_co]):
    """The items of several data sets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Item_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(part, IterableDataset) for part in self.datasets):
            raise AssertionError(
                "ConcatDataset: pass one or more data sets with indices; "
                "for an IterableDataset use ChainDataset"
            )
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Item_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} items")
        index = index % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        item: Item_co = self.datasets[part][
            index - (self.cumulative_sizes[part - 1] if part else 0)
        ]
        return item

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """The items of several iterable data sets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError(
                    "ChainDataset only supports IterableDataset; use ConcatDataset"
                )
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[Item_co]):
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Item_co], indices: Sequence[Any]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> Item_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Iterable[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return fetch_items(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)

    def _in_memory(self) -> InMemory | None:
        whole = in_memory_form(self.dataset)
        return whole._replace(rows=whole.locate(self.indices)) if whole else None


def _counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    counts = [math.floor(total * fraction) for fraction in fractions]
    for turn in range(total - sum(counts)):
        counts[turn % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: split {counts.index(0)} has no items", stacklevel=3)
    return counts


def random_split(
    dataset: Any, lengths: Sequence[float], generator: novatorch.Generator | None = None
) -> list[Subset[Any]]:
    """Deal the items at random into parts. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)
    fractional = math.isclose(sum(lengths), 1) and all(0 <= length <= 1 for length in lengths)
    counts = _counts_from_fractions(lengths, total) if fractional else list(map(int, lengths))
    if sum(counts) != total or any(count < 0 for count in counts):
        raise ValueError(
            f"random_split: got lengths {list(lengths)} for {total} items; "
            "pass counts that add up to that, or fractions that add up to 1"
        )
    order = novatorch.randperm(total, generator=generator, device="cpu").tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - n : end]) for n, end in zip(counts, ends, strict=True)]
