"""The memory under tensors: resizing, `out`, copies of views, and sharing between processes."""

import copy
import multiprocessing
import pickle

import pytest

import novatorch as nt
import novatorch.multiprocessing as mp

COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def test_resizing_keeps_values_and_views(device):
    x = nt.arange(6, device=device).view(2, 3).t()
    assert x.resize_(3, 2).resize_as_(x).tolist() == [[0, 3], [1, 4], [2, 5]]
    for count in 1, 3:
        base = nt.zeros(count, device=device)
        view = base[:1]
        view.resize_(2).resize_(100).fill_(1)
        assert base.tolist() == [1] * count and base.untyped_storage().nbytes() == 400


def test_an_array_outlives_the_growth_of_its_tensor():
    x = nt.ones(100_000)
    array = x.numpy()
    x.resize_(200_000).resize_(400_000).zero_()
    nt.full((100_000,), 7.0)
    assert array.sum() == 100_000


def test_out_writes_through_views(device):
    x = nt.zeros(2, 3, device=device)
    nt.arange(4.0, out=x[:, 1:])
    assert x.tolist() == [[0, 0, 1], [0, 2, 3]]
    assert nt.neg(nt.ones(1, 2, device=device), out=x[1, :0]).shape == (1, 2)
    assert x[1].tolist() == [-1, -1, 3]


def test_a_factory_takes_the_dtype_of_out():
    def out(dtype):
        return nt.empty(0, dtype=dtype)

    assert nt.full((2,), 1.0, out=out(nt.int64)).tolist() == [1, 1]
    assert nt.eye(1, out=out(nt.int64)).tolist() == [[1]]
    assert nt.linspace(0, 0.1, 2, out=out(nt.float64)).tolist() == [0, 0.1]
    assert nt.bernoulli(nt.ones(1), out=out(nt.bool)).tolist() == [True]


@pytest.mark.parametrize("copier", COPIERS)
def test_copies_of_overlapping_tensors_still_overlap(device, copier):
    cache = nt.arange(6.0, device=device).view(2, 3)
    views = [cache[1], cache[0].expand(2, 3), cache.t(), cache.view(nt.int32)]
    row, repeated, transposed, bits = copier(views)
    transposed += 10
    assert row.tolist() == [13, 14, 15] and repeated.tolist() == [[10, 11, 12]] * 2
    assert bits.view(nt.float32)[0, 0] == 10 and cache[0, 0] == 0


@pytest.mark.parametrize("copier", COPIERS)
def test_copies_of_separate_parts_are_small(copier):
    large = nt.zeros(1000, 1000)
    assert [x.untyped_storage().nbytes() for x in copier([large[1], large[5]])] == [4000, 4000]
    assert len(pickle.dumps(large[1])) < 5000


def test_a_tensor_is_set_to_a_storage():
    x, y = nt.arange(6.0), nt.empty(0)
    y.set_(x.untyped_storage(), 1, (2, 2), (1, 2))
    assert y.tolist() == [[1, 3], [2, 4]] and y.storage().tolist() == x.tolist()
    x.storage()[1] = 9
    assert y[0, 0] == 9 and y.set_(x).is_set_to(x) and y.set_().shape == (0,)


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_storages_as_objects(device, torch):
    def results(fw, device):
        x = fw.arange(4, dtype=fw.int16, device=device)
        typed = fw.TypedStorage([1, 2, 3], dtype=fw.int16, device=device)
        typed[1:] = 5
        grown = x.new_empty(0).set_(typed, 1, (4,), (1,))
        grown[2:] = 7
        storages = [
            x.storage().float(),
            x.untyped_storage()[2:6].clone(),
            copy.deepcopy(x.storage()).cpu(),
            pickle.loads(pickle.dumps(fw.DoubleStorage(2).fill_(3))),
            fw.ShortStorage.from_buffer(b"\1\2\3\4", "big"),
            fw.UntypedStorage(4, device=device).copy_(fw.FloatStorage([1.0]).untyped()),
        ]
        host = x.cpu()
        facts = host.storage().type(), host.storage_type().__name__, repr(host.storage())
        checks = isinstance(host.storage(), fw.ShortStorage), fw.is_storage(typed), fw.is_storage(x)
        tensors = (
            grown,
            fw.tensor(x.untyped_storage(), dtype=fw.int32),
            fw.ShortTensor(host.storage()),
        )
        return [y.tolist() for y in (*storages, *tensors)], facts, checks

    assert results(nt, device) == results(torch, "cpu")
    with pytest.raises(RuntimeError, match="Expected a Storage of type"):
        nt.empty(0).set_(nt.IntStorage(1))


def test_swapped_tensors_keep_their_identities():
    weight, values = nt.nn.Parameter(nt.ones(1)), nt.zeros(2)
    values.note = "mine"
    nt.utils.swap_tensors(weight, values)
    assert (weight.shape, weight.note, type(values)) == ((2,), "mine", nt.nn.Parameter)
    assert weight.add_(1) is weight


def train(rank, model, results, queue):
    model(nt.ones(1)).backward()
    nt.optim.SGD(model.parameters(), lr=1).step()
    results[rank] = 7
    for received in queue.get():
        received += 1


def test_a_spawned_process_writes_into_its_arguments_and_into_shared_tensors():
    model = nt.nn.Linear(1, 1).share_memory()
    before, results, shared, private = model.bias.item(), nt.zeros(2), nt.zeros(3), nt.zeros(1)
    tail = shared[1:]
    assert not tail.is_shared() and shared.share_memory_().is_shared() and tail.is_shared()
    queue = mp.get_context("spawn").Queue()
    queue.put([tail, private])
    mp.spawn(train, (model, results[1:], queue))
    assert model.bias.item() == pytest.approx(before - 1)
    assert (results.tolist(), shared.tolist(), private.item()) == ([0, 7], [0, 1, 1], 1)


def put_and_leave(queue):
    queue.put(nt.nn.Parameter(nt.arange(6.0).view(2, 3).T))


def test_a_tensor_is_received_after_its_sender_has_ended():
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    sender = context.Process(target=put_and_leave, args=(queue,))
    sender.start(), sender.join()
    received = queue.get()
    assert received.tolist() == [[0, 3], [1, 4], [2, 5]] and received.requires_grad


def test_no_write_is_lost_while_a_queue_moves_a_tensor():
    queue = multiprocessing.Queue()
    for _ in range(3):
        x, writes = nt.zeros(1 << 20), 0
        queue.put(x)
        while queue.empty():
            x += 1
            writes += 1
        assert queue.get().unique().tolist() == x.unique().tolist() == [writes]
    queue.close(), queue.join_thread()


def read_and_try_to_write(whole, head, tail, layer, channel):
    for x in whole, head, tail, nt.nn.Parameter(tail).data, layer.bias.data:
        with pytest.raises(RuntimeError, match="between processes"):
            x.add_(1)
    nt.nn.init.ones_(layer.cpu().bias)
    channel.send(tail.clone().add_(1))
    channel.recv()


def test_a_write_to_a_gpu_tensor_that_another_process_would_miss_raises(gpu):
    context, x = mp.get_context("spawn"), nt.arange(3.0, device=gpu)
    ours, theirs = context.Pipe()
    arguments = x, x[:2], x[1:], nt.nn.Linear(1, 1, device=gpu), theirs
    with theirs:
        child = context.Process(target=read_and_try_to_write, args=arguments, daemon=True)
        child.start()
    assert ours.recv().tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="between processes"):
        x.zero_()
    ours.send(None)
    child.join()
    assert x.add_(1).tolist() == [1, 2, 3]


def test_many_shared_tensors_need_few_descriptors():
    tensors = [nt.full((10,), i).share_memory_() for i in range(3000)]
    assert [x[-1].item() for x in tensors] == list(range(3000))
