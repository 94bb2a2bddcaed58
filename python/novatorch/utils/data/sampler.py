"""The orders in which a DataLoader visits a data set."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import novatorch

Index_co = TypeVar("Index_co", covariant=True)
IndexGroup = tuple[Any, list[int]]  # the indices of some batches, end to end, and their sizes

_DRAWS_AT_ONCE = 65536  # num_samples may be huge, to mean "for ever"


def checked_count(owner: str, name: str, value: Any, least: int = 1) -> int:
    """Return `value` as an int, or raise ValueError unless it is a whole number from `least` up."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{owner}: got {name}={value!r}; pass a whole number of {least} or more")
    return operator.index(value)


def draw_seed(generator: novatorch.Generator | None) -> int:
    """A seed for another generator, from this one or the default."""
    return int(novatorch.randint(2**62, (), generator=generator, device="cpu").item())


def count_batches(items: int, batch_size: int, drop_last: bool) -> int:
    """How many batches these items make."""
    return items // batch_size if drop_last else -(-items // batch_size)


class OnePass:
    """Calls `iter` once, now, and `next` never again after the end. A user's iterator may take
    either as a sign to start over, and `map`, `islice` and `for` all call `iter`."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._items = iter(source)

    def __iter__(self) -> OnePass:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._items)
        except StopIteration:
            self._items = iter(())
            raise


def next_batch(items: Iterator[Any], batch_size: int, drop_last: bool) -> list[Any]:
    """The next items as a list, which is empty at the end."""
    batch = list(itertools.islice(items, batch_size))
    return [] if drop_last and len(batch) < batch_size else batch


def started(items: Iterator[Any]) -> Iterator[Any]:
    """The same items, with the first one made now. A sampler draws its order for that one."""
    return itertools.chain(list(itertools.islice(items, 1)), items)


class Sampler(Generic[Index_co]):
    """A subclass yields indices from `__iter__`, and usually defines `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """`data_source` is accepted, and unused, for subclasses that pass it on."""

    def __iter__(self) -> Iterator[Index_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices; by default, a permutation."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: novatorch.Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: got {replacement=}; pass a bool")
        if len(data_source) == 0:
            raise ValueError("RandomSampler: the data set is empty, so there is nothing to shuffle")
        if num_samples is not None:
            num_samples = checked_count("RandomSampler", "num_samples", num_samples)
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator

    @property
    def num_samples(self) -> int:
        """How many indices an epoch has."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        parts = (part.tolist() for drawn in self._draws() for part in drawn.split(_DRAWS_AT_ONCE))
        yield from itertools.chain.from_iterable(parts)

    def _draws(self) -> Iterable[novatorch.Tensor]:
        """An epoch's indices, in parts.

        The user's generator must not be left to a prefetching thread. So an epoch is drawn from it
        at once, unless it is long enough to need a generator of its own.
        """
        if self.generator is not None and len(self) <= max(len(self.data_source), _DRAWS_AT_ONCE):
            return list(self._draws_from(self.generator))
        seeded = novatorch.Generator().manual_seed(draw_seed(self.generator))
        return self._draws_from(seeded)

    def _draws_from(self, generator: novatorch.Generator) -> Iterator[novatorch.Tensor]:
        size, count = len(self.data_source), len(self)
        if not size:
            return
        if self.replacement:
            for start in range(0, count, _DRAWS_AT_ONCE):
                shape = (min(count - start, _DRAWS_AT_ONCE),)
                yield novatorch.randint(size, shape, generator=generator, device="cpu")
            return
        # PyTorch draws a permutation for the remainder even if there is none, and the orders of
        # later epochs depend on that.
        for start in range(0, count + (generator is self.generator), size):
            yield novatorch.randperm(size, generator=generator, device="cpu")[: count - start]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a random order."""

    def __init__(
        self, indices: Sequence[int], generator: novatorch.Generator | None = None
    ) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = novatorch.randperm(len(self), generator=self.generator, device="cpu")
        yield from map(self.indices.__getitem__, order.tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: novatorch.Generator | None = None,
    ) -> None:
        self.weights = novatorch.as_tensor(weights, dtype=novatorch.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler: got weights of shape {list(self.weights.shape)}; "
                "pass one weight for each item"
            )
        self.num_samples = checked_count("WeightedRandomSampler", "num_samples", num_samples)
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = novatorch.multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        )
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = checked_count("BatchSampler", "batch_size", batch_size)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = itertools.chain(self.sampler)  # as OnePass, with no Python call for each index
        while batch := next_batch(indices, self.batch_size, self.drop_last):
            yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


def _whole_order(sampler: Any) -> novatorch.Tensor | None:
    """What a loader's own samplers would yield, with no Python int for each item."""
    if type(sampler) is SequentialSampler:
        return novatorch.arange(len(sampler), device="cpu")
    if type(sampler) is RandomSampler and not sampler.replacement and not sampler._num_samples:
        return next(iter(sampler._draws()), None)
    return None


def _joined(batches: Iterator[Any], items: int, most_batches: int) -> Iterator[IndexGroup]:
    for first in batches:
        group = [list(first)]
        count = min(most_batches, items // max(1, len(group[0])))
        group += map(list, itertools.islice(batches, max(0, count - 1)))
        yield list(itertools.chain.from_iterable(group)), list(map(len, group))


def index_groups(batch_sampler: Any, items: int = 0, most_batches: int = 1) -> Iterator[IndexGroup]:
    """An epoch's batches, as many at a time as have about `items` items, and at least one."""
    order = _whole_order(batch_sampler.sampler) if type(batch_sampler) is BatchSampler else None
    if order is None:
        yield from _joined(OnePass(batch_sampler), items, most_batches)
        return
    size = batch_sampler.batch_size
    step = size * max(1, min(most_batches, items // size))
    order = order[: len(batch_sampler) * size]
    for start in range(0, len(order), step):
        group = order[start : start + step]
        yield group, _batch_sizes(len(group), size)


def _batch_sizes(items: int, size: int) -> list[int]:
    return [size] * (items // size) + [items % size] * (items % size > 0)
