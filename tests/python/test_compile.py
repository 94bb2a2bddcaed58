"""A compiled call gives what the eager one gives, and fuses what it says it does."""

import contextlib
import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F
from plans import forced, having, plans, steps  # noqa: F401


def array(x):
    return x.detach().double().cpu().numpy()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        parts = self.qkv(self.norm1(x)).chunk(3, dim=2)
        q, k, v = (part.unflatten(2, (2, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + F.dropout(self.down(F.gelu(self.up(self.norm2(x)))), 0.1)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Embedding(11, 32)
        self.body = nn.Sequential(Block(32), Block(32), nn.LayerNorm(32))

    def forward(self, ids):
        logits = F.linear(self.body(self.token(ids)), self.token.weight)
        return F.cross_entropy(logits.flatten(0, 1), ids.roll(1).flatten())


def train(model, device, dtype):
    """Losses and weights after steps with a changing rate and shape, and summed gradients."""
    nt.manual_seed(1)
    optimizer = nt.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step, length in enumerate((8, 8, 5)):
        optimizer.param_groups[0]["lr"] = 0.02 / (step + 1)
        optimizer.zero_grad()
        for _ in range(2):
            with nt.autocast(device, dtype=nt.bfloat16, enabled=dtype == "bfloat16"):
                losses.append(model(nt.randint(11, (2, length)).to(device)))
            (losses[-1] / 2).backward()
        optimizer.step()
    return [array(x) for x in (*losses, *model.parameters())]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_training_matches_eager(device, dtype, tolerance):
    nt.manual_seed(0)
    model = Language().to(device)
    want = train(copy.deepcopy(model), device, dtype)
    for ours, reference in zip(train(nt.compile(model), device, dtype), want, strict=True):
        assert_allclose(ours, reference, rtol=tolerance, atol=tolerance)
    assert max(plan["runs"] for plan in plans()) > 1


def test_it_needs_no_more_memory_than_eager(gpu):
    def peak_of(model):
        model.zero_grad()
        nt.cuda.reset_peak_memory_stats()
        with nt.autocast("cuda", dtype=nt.bfloat16):
            loss = model(nt.randint(11, (8, 32), device=gpu))
        loss.backward()
        return nt.cuda.max_memory_allocated()

    model = Language().to(gpu)
    assert peak_of(nt.compile(model)) <= peak_of(model)


def test_a_transformer_block_is_fused(gpu):
    model = nt.compile(Language().to(gpu))
    with nt.autocast("cuda", dtype=nt.bfloat16):
        loss = model(nt.randint(11, (2, 8), device=gpu))
    loss.backward()
    assert len(having("norm", "prologue")) == 4
    assert len(having("norm", "epilogue")) == len(having("norm_backward", "prologue")) == 5
    assert sum("sum" in step["parts"] for step in steps("norm_backward")) == 2
    assert [len(step["parts"]) for step in steps("scaled_dot_product_attention_backward")] == [4, 4]
    assert max(len(step["outputs"]) for step in steps("foreach_update")) == 17


def test_pointwise_ops_become_one_kernel_and_dead_ones_none(device):
    @nt.compile
    def f(x, b):
        x.exp().sum()
        return (x + b).view(-1).relu_().mul(2).view(3, 4).t().tanh()

    x, b = nt.randn(4, 3, device=device), nt.randn(4, 3, device=device)
    assert_allclose(array(f(x, b)), np.tanh(2 * np.maximum(array(x + b), 0)).reshape(3, 4).T, 1e-5)
    assert [step["parts"] for step in steps()] == [["add", "relu", "mul", "tanh"]]


def test_a_repeated_op_runs_once_unless_its_input_changed(device):
    @nt.compile
    def f(x):
        totals = [x.exp().sum(), x.exp().sum(0)]
        x.add_(1)
        return [*totals, x.exp().sum()]

    totals = f(nt.zeros(8, device=device))
    assert_allclose([total.item() for total in totals], [8, 8, 8 * np.e], rtol=1e-6)
    assert sum(step["parts"].count("exp") for step in steps()) == 2


def test_a_matmul_is_fused_with_its_activation_and_that_gradient(gpu, monkeypatch):
    monkeypatch.setenv("NOVATORCH_EPILOGUE_FROM", "1")
    model = nn.Sequential(nn.Linear(32, 72), nn.GELU(), nn.Linear(72, 32)).to(gpu, nt.bfloat16)
    x = nt.randn(2, 20, 32).to(gpu, nt.bfloat16)

    def outcome(function):
        y = function(x)
        gradients = nt.autograd.grad(y, list(model.parameters()), y.detach())
        return [array(t) for t in (*gradients, y)]

    for ours, reference in zip(outcome(nt.compile(model)), outcome(model), strict=True):
        assert_allclose(ours, reference, 2e-2, 2e-2)
    assert len(having("matmul", "epilogue")) == 2


def test_a_plan_that_is_replayed_follows_its_arguments(gpu):
    weight = nt.ones(8, 8, device=gpu, requires_grad=True)

    def step(x, scale):
        y = F.dropout(x * scale, 0.5) @ weight
        return y, nt.autograd.grad(y.softmax(0).square().sum(), weight)[0]

    def outcomes(function):
        nt.manual_seed(0)
        kept = [function(nt.randn(8, 8, device=gpu), 1 + turn / 8) for turn in range(10)]
        return [array(t) for results in kept for t in results]

    assert_allclose(outcomes(nt.compile(step)), outcomes(step), 1e-4, 1e-5)


def test_python_always_runs(device):
    seen = []

    @nt.compile
    def f(x, scale):
        seen.append(scale)
        y = x * scale
        return y + 1 if y.sum().item() > 0 else y - 1

    x = nt.ones(8, device=device)
    results = [f(x, scale) for scale in (2.0, -3.0, 4.0)]
    assert [result.tolist() for result in results] == [[3.0] * 8, [-4.0] * 8, [5.0] * 8]
    assert seen == [2.0, -3.0, 4.0]


def test_an_exception_discards_nothing(device):
    state = nt.zeros(8, device=device)

    @nt.compile
    def f():
        state.add_(1)
        raise KeyError("stop")

    with pytest.raises(KeyError):
        f()
    assert state.tolist() == [1.0] * 8


def test_a_later_write_does_not_reach_back(device):
    x, w = nt.ones(8, device=device), nt.ones(8, device=device, requires_grad=True)
    y = nt.compile(lambda: x + w)()
    x.fill_(5)
    w.data = nt.zeros(8, device=device)
    assert y.tolist() == [2.0] * 8


def test_memory_shared_with_numpy_is_read_at_once():
    values = np.ones(8, dtype=np.float32)
    w = nt.ones(8, requires_grad=True)

    @nt.compile
    def f(x):
        y = x + w
        values[:] = 7
        return y

    assert f(nt.from_numpy(values)).tolist() == [2.0] * 8


def test_hooks_see_gradients(device):
    x, seen = nt.ones(8, device=device, requires_grad=True), []
    y = nt.compile(lambda: (x * 3).sin())()
    y.register_hook(lambda gradient: seen.append(gradient) or gradient * 2)
    y.sum().backward()
    assert seen[0].tolist() == [1.0] * 8
    assert_allclose(array(x.grad), np.full(8, 6 * np.cos(3)), rtol=1e-5)


def test_another_thread_can_read_a_result():
    x, seen = nt.ones(8, requires_grad=True), []
    y = nt.compile(lambda: x * 3)()
    reader = threading.Thread(target=lambda: seen.append(y.tolist()))
    reader.start()
    reader.join()
    assert seen == [[3.0] * 8]


def test_a_bad_batch_on_the_cpu_raises_at_its_op_and_can_be_skipped():
    table = nn.Embedding(5, 3)

    def total_of(loss_of):
        table.zero_grad()
        total = 0
        for ids, targets in ([0, 1], [0, 1]), ([0, 9], [0, 1]), ([2, 3], [7, 1]), ([2, 3], [2, 2]):
            with contextlib.suppress(IndexError):
                loss = loss_of(nt.tensor(ids), nt.tensor(targets))
                total = total + loss.detach()
                loss.backward()
        return total.item(), table.weight.grad.tolist()

    def loss_of(ids, targets):
        return F.cross_entropy(table(ids + 0) * 2, targets + 0)

    assert total_of(nt.compile(loss_of)) == total_of(loss_of)


def test_explain_gives_each_kernel_a_line():
    nt.compile(lambda x: (x + 1).exp())(nt.ones(2, 3))
    assert nt.compiler.explain().splitlines() == [
        "plan 1: 2 ops in 1 kernels on cpu; runs: 1; cut because a call ended with no gradient due",
        "  add + exp -> float32 [2, 3]",
    ]


@pytest.mark.usefixtures("forced")
def test_a_failed_graph_marks_what_it_left_unwritten():
    table = nt.ones(4, 8, requires_grad=True)
    y = nt.compile(lambda ids: F.embedding(ids, table) * 2)(nt.tensor([1, 9, 2]))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 9"):
            y.tolist()
    assert y.detach().fill_(3).tolist() == [[3.0] * 8] * 3


@pytest.mark.usefixtures("forced")
def test_a_failed_graph_leaves_older_tensors_usable():
    table, total = nt.ones(4, 8), nt.full((8,), 5.0)
    add_rows = nt.compile(lambda ids: total.add_(F.embedding(ids, table).sum(0)))
    with pytest.raises(IndexError, match="index 9"):
        add_rows(nt.tensor([1, 9]))
    assert add_rows(nt.tensor([1, 2])).tolist() == [7.0] * 8


def test_plans_and_memory_stay_bounded_with_new_shapes_and_no_backward():
    f, w = nt.compile(lambda x: (x * w).exp().sum()), nt.ones(1, requires_grad=True)
    for size in range(8, 200):
        assert f(nt.zeros(size)).item() == size
    assert len(plans()) == 8
    for size in np.repeat(range(200, 300), 10).tolist():
        assert f(nt.zeros(size)).item() == size
    assert len(plans()) == 64


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_a_whole_step_is_one_graph(name, device):
    def trained(wrap):
        nt.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).to(device)
        optimizer = getattr(nt.optim, name)(model.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            for half in x.chunk(2):
                model(half).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        step = wrap(step)
        for _ in range(4):
            step(nt.randn(6, 8).to(device))
        return model[0].weight.detach().cpu()

    nt.compiler.reset()
    nt.testing.assert_close(trained(nt.compile), trained(lambda step: step))
    recurring = [plan for plan in plans() if plan["runs"] >= 3]
    # On the CPU, Adam's count of steps is in the graph, and reading it cuts that.
    assert len(recurring) == (2 if (name, device) == ("AdamW", "cpu") else 1)


def test_is_compiling_only_inside_compiled_code():
    asks = nt.compiler.is_compiling
    assert nt.compile(lambda: (asks(), nt.compiler.disable(asks)(), asks()))() == (
        True,
        False,
        True,
    )
    assert not asks()


def test_a_long_chain_of_tiny_ops_on_the_cpu_is_planned_only_at_its_start():
    def chain(x):
        for _ in range(700):
            x = (x * 1.25).sin()
        return x.sum()

    x = nt.rand(4, requires_grad=True)
    found, expected = ((y := f(x), nt.autograd.grad(y, x)) for f in (nt.compile(chain), chain))
    nt.testing.assert_close(found, expected)
    assert sum(len(step["parts"]) for step in steps()) == 512
