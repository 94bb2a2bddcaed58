"""Data sets, samplers, collation and the DataLoader in one process."""

import collections
import copy
import itertools
import threading

import numpy
import pytest

import novatorch
from novatorch.utils import data
from novatorch.utils.data import DataLoader, TensorDataset

Point = collections.namedtuple("Point", "x y")


def numbers(count=10):
    return TensorDataset(novatorch.arange(count), novatorch.arange(2.0 * count).view(count, 2))


def firsts(loader):
    return [batch[0].tolist() for batch in loader]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(5))

    def __len__(self):
        return 5


def test_batches_lengths_and_the_last_batch():
    for dataset in range(5), Stream():
        assert [b.tolist() for b in DataLoader(dataset, 2)] == [[0, 1], [2, 3], [4]]
        assert [b.tolist() for b in DataLoader(dataset, 2, drop_last=True)] == [[0, 1], [2, 3]]
        assert list(DataLoader(dataset, None)) == [0, 1, 2, 3, 4]
        assert [len(DataLoader(dataset, size)) for size in (2, None)] == [3, 5]
        assert len(DataLoader(dataset, 2, drop_last=True)) == 2
    assert firsts(DataLoader(numbers(), batch_sampler=[[3, 1], [-1]])) == [[3, 1], [9]]
    assert list(DataLoader([], 2)) == []


class Rewinding(data.IterableDataset):
    """Its own iterator, which starts again on `iter` and after its end, and fails at a None."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        self.rest = iter(self.items)
        return self

    def __next__(self):
        item = next(self.rest, self)
        if item is self:
            iter(self)
            raise StopIteration
        if item is None:
            raise OSError
        return item


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_prefetch": 2}], ids=str)
def test_an_iterator_is_started_once_and_not_asked_after_its_end(options):
    def seen(*arguments, **keywords):
        loader = DataLoader(*arguments, **keywords, **options)
        epochs = [list(itertools.islice(loader, 20)) for _ in range(2)]
        return [novatorch.hstack([novatorch.as_tensor(b).flatten() for b in e]) for e in epochs]

    indices = [0, 1, 2, 3, 4]
    for epoch in (
        *(epoch for size in (None, 2, 5) for epoch in seen(Rewinding(indices), size)),
        *(epoch for size in (None, 2) for epoch in seen(indices, size, sampler=Rewinding(indices))),
        *seen(indices, batch_sampler=Rewinding([[0, 1], [2, 3, 4]])),
    ):
        assert epoch.tolist() == indices
    gathered = DataLoader(numbers(), batch_sampler=Rewinding([[0, 1], [2]]), **options)
    assert firsts(itertools.islice(gathered, 20)) == [[0, 1], [2]]


def test_a_stream_goes_on_after_a_bad_item_and_collation_cannot_end_it():
    batches = iter(DataLoader(Rewinding([None, 1, 2]), 2))
    with pytest.raises(OSError):
        next(batches)
    assert next(batches).tolist() == [1, 2]
    for dataset in Stream(), range(5):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(DataLoader(dataset, collate_fn=lambda _: next(iter(()))))


@pytest.mark.parametrize(
    "source",
    [
        data.RandomSampler(range(99)),
        data.SubsetRandomSampler(range(99)),
        data.WeightedRandomSampler([1.0] * 99, 99),
        data.BatchSampler(data.RandomSampler(range(99)), 9, False),
        DataLoader(numbers(99), 99, shuffle=True),
    ],
    ids=lambda source: type(source).__name__,
)
def test_an_order_is_drawn_at_its_first_item(source):
    orders = []
    for items in [iter(source), iter(source)]:
        novatorch.manual_seed(0)
        orders.append(describe(list(items)))
    assert orders[0] == orders[1]


@pytest.mark.parametrize(
    "options",
    [{}, {"num_samples": 7}, {"num_samples": 45}, {"replacement": True, "num_samples": 70}],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_generator_shuffles_as_in_pytorch(torch, options, in_memory):
    def epochs(fw):
        data, generator = fw.utils.data, fw.Generator().manual_seed(3)
        items = data.TensorDataset(fw.arange(20)) if in_memory else [(i,) for i in range(20)]
        sampler = data.RandomSampler(items, generator=generator, **options)
        loader = data.DataLoader(items, 6, sampler=sampler, generator=generator)
        return [[batch.tolist() for (batch,) in loader] for _ in range(3)]

    assert epochs(novatorch) == epochs(torch)


def test_shuffling_follows_the_seed_and_changes_with_the_epoch():
    loader = DataLoader(numbers(50), 50, shuffle=True)
    novatorch.manual_seed(1)
    first, second = firsts(loader), firsts(loader)
    novatorch.manual_seed(1)
    assert firsts(loader) == first != second
    assert sorted(first[0]) == list(range(50))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_gather_visits_items_in_the_samplers_order(device, shuffle, drop_last):
    orders = []
    for dataset in numbers(601), list(numbers(601)):
        novatorch.manual_seed(2)
        loader = DataLoader(dataset, 2, shuffle, drop_last=drop_last, device_str=device)
        orders.append(firsts(loader))
    assert orders[0] == orders[1]


def describe(value):
    if isinstance(value, dict):
        return {key: describe(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [describe(part) for part in value]
    return (str(value.dtype), value.tolist()) if hasattr(value, "tolist") else value


def test_collation_matches_pytorch(torch):
    def items(framework):
        arrays = numpy.arange(4, dtype="int16").reshape(2, 2), numpy.float32(2), numpy.float64(3)
        nested = {"point": Point(1, 2.5), "pair": (True, "text"), "arrays": list(arrays)}
        return [(framework.ones(2) * i, nested) for i in range(3)]

    ours, theirs = (f.utils.data.default_collate(items(f)) for f in (novatorch, torch))
    assert describe(ours) == describe(theirs)
    assert data.default_convert({"x": numpy.ones(2, "int16")})["x"].dtype == novatorch.int16


def test_a_program_adds_a_type_to_the_collation(monkeypatch):
    from novatorch.utils.data._utils.collate import default_collate_fn_map

    monkeypatch.setitem(default_collate_fn_map, set, lambda batch, **_: set().union(*batch))
    batch = data.default_collate([{"tags": {1}, "x": 1}, {"tags": {2}, "x": 2}])
    assert batch["tags"] == {1, 2} and batch["x"].tolist() == [1, 2]


def test_items_that_do_not_collate_are_explained():
    for ragged in (
        [novatorch.ones(2), novatorch.ones(3)],
        [numpy.ones(2), numpy.ones(3)],
        [[1, 2], [1, 2, 3]],
    ):
        with pytest.raises(RuntimeError, match=r"item 1 has \[?3"):
            data.default_collate(ragged)
    with pytest.raises(TypeError, match="collate_fn"):
        data.default_collate([object()])


def test_tensors_are_gathered_without_a_call_for_each_item(monkeypatch):
    part = data.Subset(data.Subset(numbers(), [9, 7, 5, 3]), novatorch.tensor([3, 0, 1]))
    want = describe(list(DataLoader(part, 2, collate_fn=lambda b: data.default_collate(b))))
    monkeypatch.delattr(TensorDataset, "__getitem__")
    assert describe(list(DataLoader(part, 2, num_workers=2))) == want
    assert firsts(DataLoader(part, 2)) == [[3, 9], [7]]


@pytest.mark.parametrize("base", [TensorDataset, data.Subset])
def test_a_subclass_keeps_its_own_items(base):
    class Negated(base):
        def __getitem__(self, index):
            return (-super().__getitem__(index)[0],)

    arguments = [novatorch.arange(3)] if base is TensorDataset else [numbers(), range(3)]
    assert firsts(DataLoader(Negated(*arguments), 3)) == [[0, -1, -2]]


def test_splitting_and_joining():
    parts = data.random_split(range(11), [0.5, 0.3, 0.2])
    assert [len(part) for part in parts] == [6, 3, 2]
    joined = parts[0] + parts[1] + parts[2]
    assert sorted(joined) == list(range(11))
    assert joined[-1] == parts[2][1]
    assert list(Stream() + Stream()) == [*range(5)] * 2
    assert data.StackDataset(a=range(3), b="xyz")[1] == {"a": 1, "b": "y"}
    with pytest.raises(ValueError, match="for 11 items"):
        data.random_split(range(11), [5, 5])


def test_samplers():
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert next(iter(data.RandomSampler(range(1), True, num_samples=10**15))) == 0
    assert sorted(data.SubsetRandomSampler([5, 8, 2])) == [2, 5, 8]
    assert set(data.WeightedRandomSampler([0, 1, 0, 3], 200)) == {1, 3}


@pytest.mark.parametrize(("count", "drop_last"), [(7, False), (7, True), (1, False)])
def test_ranks_share_a_data_set_as_in_pytorch(torch, count, drop_last):
    for rank in range(3):
        arguments = range(count), 3, rank, False, 0, drop_last
        want = list(torch.utils.data.DistributedSampler(*arguments))
        assert list(data.DistributedSampler(*arguments)) == want


def test_ranks_agree_on_each_epochs_order(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    samplers = [data.DistributedSampler(range(40), rank=rank) for rank in range(2)]
    before = list(samplers[0])
    for sampler in samplers:
        sampler.set_epoch(1)
    assert list(samplers[0]) != before
    assert sorted([*samplers[0], *samplers[1]]) == list(range(40))


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"num_workers": -1},
        {"num_prefetch": -1},
        {"timeout": -1},
        {"timeout": 5},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"batch_size": None, "drop_last": True},
    ],
    ids=str,
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=list(arguments)[-1]):
        DataLoader(range(4), **arguments)


def test_the_batch_size_cannot_be_changed_in_vain():
    with pytest.raises(ValueError, match="batch_size"):
        copy.deepcopy(DataLoader(range(4))).batch_size = 2


class Watched:
    def __init__(self):
        self.fetched = threading.Semaphore(0)

    def __len__(self):
        return 100

    def __getitem__(self, index):
        self.fetched.release()
        return 6 // (index - 5)


def test_prefetching_runs_ahead_but_no_further_than_asked():
    dataset, threads = Watched(), threading.active_count()
    batches = iter(DataLoader(dataset, num_prefetch=3))
    assert all(dataset.fetched.acquire(timeout=30) for _ in range(3))
    del batches
    assert threading.active_count() == threads
    assert not dataset.fetched.acquire(blocking=False)


def test_a_prefetched_exception_arrives_in_its_turn():
    batches = iter(DataLoader(Watched(), 5, num_prefetch=2))
    assert next(batches).tolist() == [-2, -2, -2, -3, -6]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert len(list(batches)) == 18


@pytest.mark.parametrize("options", [{}, {"num_prefetch": 0}, {"num_workers": 2}], ids=str)
@pytest.mark.parametrize("in_memory", [True, False])
def test_batches_arrive_on_the_device(device, in_memory, options):
    dataset = numbers(75) if in_memory else list(numbers(75))
    batches = list(DataLoader(dataset, 2, device_str=device, pin_memory=True, **options))
    assert {part.device.type for batch in batches for part in batch} == {str(device).split(":")[0]}
    assert describe(batches) == describe(list(DataLoader(dataset, 2)))


def test_editing_one_batch_leaves_anothers_graph_valid(device):
    batches = iter(DataLoader(numbers(), 2, device_str=device))
    weight = novatorch.ones(2, 2, device=device, requires_grad=True)
    product = next(batches)[1] * weight
    next(batches)[1].zero_()
    product.backward(novatorch.ones_like(product))
    assert weight.grad.tolist() == [[0, 1], [2, 3]]


def test_a_gather_takes_any_dtype_layout_and_sampler(device):
    grid = novatorch.arange(12.0).view(4, 3)
    dataset = TensorDataset(grid.bfloat16(), grid.t().contiguous().t(), grid > 4, grid[:, :0])
    order = [[3, -4], range(1, 4), novatorch.tensor([2])]
    want = DataLoader(list(dataset), batch_sampler=order)
    assert describe(list(DataLoader(dataset, batch_sampler=order, device_str=device))) == describe(
        list(want)
    )
    with pytest.raises(IndexError):
        list(DataLoader(dataset, batch_sampler=[[4]], device_str=device))
