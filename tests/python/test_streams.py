"""Work on several streams: copies, the backward pass, and the memory that both use."""

import gc
import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt

ON_STANDIN = "STANDIN_HEADERS" in os.environ
VALUES = [10.0, 20.0, 30.0, 40.0]


@pytest.fixture(autouse=True)
def no_streams_are_left(gpu):
    gc.collect()
    yield
    nt.cuda.synchronize()


@pytest.fixture
def last_gpu(gpu):
    return nt.device(gpu, nt.cuda.device_count() - 1)


def keep_busy():
    """Queues work that ends well after the host has gone on. The stand-in is late by itself."""
    x = nt.ones(4 if ON_STANDIN else 2**26, device="cuda")
    for _ in range(1 if ON_STANDIN else 200):
        x.mul_(1.0)


def test_streams_and_events_order_and_time_work(gpu):
    main, side = nt.cuda.current_stream(), nt.cuda.Stream()
    start, end = (nt.cuda.Event(enable_timing=True) for _ in range(2))
    source = nt.arange(64.0).pin_memory()
    with nt.cuda.stream(side):
        assert nt.cuda.current_stream() == side != main
        start.record()
        x = source.to(gpu, non_blocking=True) * 2
        end.record()
    assert nt.cuda.current_stream() == main == nt.cuda.default_stream()
    main.wait_stream(side)
    x.record_stream(main)
    assert (x + 1).cpu().equal(source * 2 + 1) and source.is_pinned()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) >= 0


def in_place(source):
    return nt.empty(4, device="cuda").copy_(source)


UPLOADS = {
    "cuda": lambda: nt.tensor(VALUES).cuda(),
    "factory": lambda: nt.tensor(VALUES, device="cuda"),
    "array": lambda: nt.as_tensor(np.float32(VALUES), device="cuda"),
    "converted": lambda: nt.tensor(VALUES).double().to("cuda", nt.float32),
    "strided": lambda: in_place(nt.tensor(VALUES).repeat_interleave(2)[::2]),
    "pinned": lambda: nt.tensor(VALUES).pin_memory().cuda(),
    "number": lambda: nt.tensor(VALUES[0], device="cuda"),
    "scalar": lambda: nt.tensor(VALUES[0]).cuda(),
}


@pytest.mark.parametrize("stream_comes", ["before", "after"])
@pytest.mark.parametrize("name", UPLOADS)
def test_a_blocking_upload_can_be_read_on_any_stream(name, stream_comes):
    side = nt.cuda.Stream() if stream_comes == "before" else None
    nt.full((4,), -1.0, device="cuda")  # what the upload's memory holds until it arrives
    keep_busy()
    x = UPLOADS[name]()
    with nt.cuda.stream(side or nt.cuda.Stream()):
        assert x.flatten().tolist() == VALUES[: x.numel()]


def test_a_blocking_upload_on_a_side_stream_can_be_read_on_the_default_one():
    with nt.cuda.Stream():
        keep_busy()
        x = nt.tensor([5.0, 6.0]).cuda()
    assert x.tolist() == [5, 6]


def test_a_blocking_copy_between_gpus_can_be_read_on_any_stream(last_gpu):
    if last_gpu.index == 0:
        pytest.skip("needs two GPUs")
    assert not nt.cuda.can_device_access_peer(0, 0)
    side, x = nt.cuda.Stream(last_gpu), nt.tensor(VALUES).cuda()
    keep_busy()
    y = (x + 1).to(last_gpu)
    with side:
        assert y.tolist() == [value + 1 for value in VALUES]


def test_one_stream_never_waits_for_an_upload_or_a_backward_pass():
    def step():
        for name in "cuda", "converted", "scalar":
            UPLOADS[name]().requires_grad_().exp().sum().backward()

    batches = iter(nt.utils.data.DataLoader(range(4), device_str="cuda"))  # it has its own stream
    next(batches), step(), keep_busy(), nt.cuda.synchronize()
    keep_busy()
    earlier_work = nt.cuda.current_stream().record_event()
    step()
    assert not earlier_work.query()


@pytest.mark.parametrize("read_only", [False, True])
def test_another_librarys_gpu_array_is_read_after_its_stream(last_gpu, read_only):
    side = nt.cuda.Stream(last_gpu)
    with side:
        base = nt.zeros(2, 3, device=last_gpu)
        interface = base.t().__cuda_array_interface__
        keep_busy()
        base += nt.arange(3.0, device=last_gpu)
    changes = {"stream": side.cuda_stream, "data": (interface["data"][0], read_only)}
    array = SimpleNamespace(__cuda_array_interface__=interface | changes)
    shared, copied = nt.as_tensor(array), nt.tensor(array)
    assert shared.tolist() == copied.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert shared.device == last_gpu and copied.data_ptr() != base.data_ptr()
    assert (shared.data_ptr() == base.data_ptr()) != read_only


def leaf(seed):
    values = np.random.default_rng(seed).standard_normal(64).astype(np.float32)
    return values, nt.tensor(values, device="cuda", requires_grad=True)


@pytest.mark.parametrize("wrap", [lambda function: function, nt.compile], ids=["eager", "compiled"])
class TestBackward:
    def test_it_waits_for_a_forward_pass_on_a_side_stream(self, wrap):
        side, loss_of = nt.cuda.Stream(), wrap(lambda x: x.exp().sum())
        for seed in range(3):
            values, x = leaf(seed)
            with side:
                keep_busy()
                loss = loss_of(x)
            loss.backward()
            assert_allclose(x.grad.cpu(), np.exp(values), rtol=1e-5)

    def test_it_waits_for_the_callers_work_on_the_gradients(self, wrap):
        side, (values, x) = nt.cuda.Stream(), leaf(3)
        with side:
            y = wrap(nt.exp)(x)
        keep_busy()
        x.grad = nt.ones_like(x)
        y.backward(nt.full_like(x, 2.0))
        assert_allclose(x.grad.cpu(), 1 + 2 * np.exp(values), rtol=1e-5)

    def test_branches_on_two_streams_share_gradients_and_saved_tensors(self, wrap):
        streams, main = [nt.cuda.Stream(), nt.cuda.Stream()], nt.cuda.current_stream()

        def loss_of(x):
            trunk, branches = x.exp(), []
            for stream, function in zip(streams, [nt.sin, nt.cos], strict=True):
                stream.wait_stream(main)
                with stream:
                    keep_busy()
                    branches.append(function(trunk) + trunk * trunk)
                branches[-1].record_stream(main)
                main.wait_stream(stream)
            return ((branches[0] + branches[1] + trunk) * 3).sum()

        for seed in range(4, 7):
            values, x = leaf(seed)
            (got,) = nt.autograd.grad(wrap(loss_of)(x), x)
            t = np.exp(values)
            assert_allclose(got.cpu(), 3 * t * (np.cos(t) - np.sin(t) + 4 * t + 1), rtol=1e-4)


def test_a_gradient_that_the_caller_frees_is_not_reused_under_it():
    side, (values, x) = nt.cuda.Stream(), leaf(7)
    with side:
        loss = x.exp().sum()
    loss.backward()
    keep_busy()
    doubled, x.grad = x.grad * 2, None
    with side:
        fillers = [nt.zeros_like(x) for _ in range(8)]
    side.synchronize()
    assert_allclose(doubled.cpu(), 2 * np.exp(values), rtol=1e-5)
    assert not any(filler.any() for filler in fillers)


def test_a_gradient_is_computed_on_the_stream_of_its_op_and_a_failure_restores_the_callers():
    side, seen, (_, x) = nt.cuda.Stream(), [], leaf(8)

    def fail(_):
        seen.append(nt.cuda.current_stream())
        raise KeyError

    with side:
        y = x.exp()
        loss = y.sum()
    y.register_hook(fail)
    with pytest.raises(KeyError):
        loss.backward()
    assert seen == [side] and nt.cuda.current_stream() == nt.cuda.default_stream()
