"""A graph that is captured by hand gives, at each replay, what its code would have given."""

import pytest

import novatorch as nt
from novatorch import nn
from twins import assert_same, normal

REPLAYS = 6  # the later ones go through the driver's graphs


def test_a_replay_reads_the_same_tensors_and_keeps_its_memory(gpu):
    x, offset, graph = nt.zeros(64, device=gpu), nt.ones(64, device=gpu), nt.cuda.CUDAGraph()
    factor, total = nt.tensor(2.0), nt.zeros(64, device=gpu)
    with nt.cuda.graph(graph):
        assert nt.cuda.is_current_stream_capturing()
        y = ((x + offset) * factor + nt.tensor([1.0], device=gpu)).neg()
        total += y
    assert not nt.cuda.is_current_stream_capturing() and not total.any()
    del offset
    factor.zero_()
    nt.cuda.empty_cache()
    bystanders = [nt.full((64,), 7.0, device=gpu) for _ in range(8)]
    for step in range(REPLAYS):
        x.fill_(step)
        graph.replay()
        assert y.tolist() == [-2 * step - 3] * 64
    assert total[0] == -48 and all((other == 7).all() for other in bystanders)
    reserved = nt.cuda.memory_reserved()
    del y, graph
    nt.cuda.empty_cache()
    assert nt.cuda.memory_reserved() < reserved


@pytest.mark.parametrize("compiled", [False, True])
def test_a_whole_training_step_with_dropout_and_adam(compiled, gpu):
    def trained(captures):
        nt.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1)).to(gpu)
        optimizer = nt.optim.Adam(model.parameters(), lr=0.1, capturable=True)
        x, forward = nt.zeros(16, 4, device=gpu), nt.compile(model) if compiled else model
        losses, graph = [], nt.cuda.CUDAGraph()

        def step():
            optimizer.zero_grad()
            loss = forward(x + nt.randn_like(x)).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        if captures:
            with nt.cuda.graph(graph):
                loss = step()
        for number in range(REPLAYS):
            x.fill_(number)
            losses.append((graph.replay() or loss if captures else step()).item())
        return nt.tensor(losses), list(model.parameters())

    assert_same(trained(True), trained(False), 1e-5)


def test_graphed_callables_share_memory_and_give_gradients(gpu):
    def trained(captures):
        nt.manual_seed(0)
        first, second = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5)).to(gpu), nt.tanh
        if captures:
            samples = (
                (nt.zeros(16, 4, device=gpu),),
                (nt.zeros(16, 8, device=gpu, requires_grad=True),),
            )
            first, second = nt.cuda.make_graphed_callables((first, second), samples)
        nt.manual_seed(1)
        for number in range(3):
            second(first(normal(nt, 16, 4, device=gpu) * number)).square().sum().backward()
        return [p.grad for p in first.parameters()], first.eval()(nt.ones(1, 4, device=gpu))

    assert_same(trained(True), trained(False), 1e-5)


def test_what_cannot_be_captured_raises(gpu):
    x, graph = nt.ones(2, device=gpu), nt.cuda.CUDAGraph()
    for call in x.tolist, x.nonzero, lambda: nt.empty(2).pin_memory().copy_(x):
        with pytest.raises(RuntimeError, match="CUDA graph is captured"), nt.cuda.graph(graph):
            call()
        with pytest.raises(RuntimeError, match="no capture"):
            graph.replay()
    assert (x + 1).tolist() == [2, 2]
