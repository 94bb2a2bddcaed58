"""A compiled call gives what the eager one gives, and fuses what it says it does."""

import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F


def array(x):
    return x.detach().double().cpu().numpy()


def kernels():
    return [line.strip() for line in nt.compiler.explain().splitlines() if line.startswith(" ")]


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
    assert "runs: 2; cut because the backward pass ended" in nt.compiler.explain()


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
    report = "\n".join(kernels())
    assert "add + rms_norm + copy" in report
    assert "copy + norm_backward + add + copy + sum" in report
    assert "attention_backward + copy + copy + copy" in report
    assert "copy of 17 tensors" in report


def test_pointwise_ops_become_one_kernel_and_dead_ones_none(device):
    @nt.compile
    def f(x, b):
        x.exp().sum()
        return (x + b).view(-1).relu_().mul(2).view(3, 4).t().tanh()

    x, b = nt.randn(4, 3, device=device), nt.randn(4, 3, device=device)
    assert_allclose(array(f(x, b)), np.tanh(2 * np.maximum(array(x + b), 0)).reshape(3, 4).T, 1e-5)
    assert [kernel.split(" ->")[0] for kernel in kernels()] == ["add + relu + mul + tanh"]


def test_a_repeated_op_runs_once_unless_its_input_changed(device):
    @nt.compile
    def f(x):
        totals = [x.exp().sum(), x.exp().sum(0)]
        x.add_(1)
        return [*totals, x.exp().sum()]

    totals = f(nt.zeros(8, device=device))
    assert_allclose([total.item() for total in totals], [8, 8, 8 * np.e], rtol=1e-6)
    assert "".join(kernels()).count("exp") == 2


def test_a_product_takes_in_its_activation_and_that_gradient(gpu, monkeypatch):
    monkeypatch.setenv("NOVATORCH_EPILOGUE_FROM", "1")
    model = nn.Sequential(nn.Linear(32, 72), nn.GELU(), nn.Linear(72, 32)).to(gpu, nt.bfloat16)
    x = nt.randn(2, 20, 32).to(gpu, nt.bfloat16)

    def outcome(function):
        y = function(x)
        return [array(t) for t in nt.autograd.grad(y.sum(), list(model.parameters()))] + [array(y)]

    for ours, reference in zip(outcome(nt.compile(model)), outcome(model), strict=True):
        assert_allclose(ours, reference, 2e-2, 2e-2)
    assert nt.compiler.explain().count("matmul + gelu") == 2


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


def test_a_failed_list_marks_what_it_left_unwritten():
    table = nt.ones(4, 8, requires_grad=True)
    y = nt.compile(lambda ids: F.embedding(ids, table) * 2)(nt.tensor([1, 9, 2]))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 9"):
            y.tolist()
    assert y.detach().fill_(3).tolist() == [[3.0] * 8] * 3


def test_a_failed_list_leaves_older_tensors_usable():
    table, total = nt.ones(4, 8), nt.full((8,), 5.0)
    add_rows = nt.compile(lambda ids: total.add_(F.embedding(ids, table).sum(0)))
    with pytest.raises(IndexError, match="index 9"):
        add_rows(nt.tensor([1, 9]))
    assert add_rows(nt.tensor([1, 2])).tolist() == [7.0] * 8


def test_plans_and_memory_stay_bounded_with_new_shapes_and_no_backward():
    f, w = nt.compile(lambda x: (x * w).exp().sum()), nt.ones(1, requires_grad=True)
    for size in range(8, 200):
        assert f(nt.zeros(size)).item() == size
    assert nt.compiler.explain().count("plan ") == 8
    for size in np.repeat(range(200, 300), 10).tolist():
        assert f(nt.zeros(size)).item() == size
    assert nt.compiler.explain().count("plan ") == 64


def random_program(seed, device):
    """Runs ops drawn from the seed on a pool of tensors, many of which share memory."""
    rng = np.random.default_rng(seed)
    dtypes = (nt.float32, nt.float32, nt.bfloat16)
    steps = [
        lambda a, b: a + b,
        lambda a, b: (a * b).tanh(),
        lambda a, b: nt.where(a > b, a, 0.5),
        lambda a, b: a.t(),
        lambda a, b: a.reshape(2, 18).sigmoid().reshape(6, 6),
        lambda a, b: a.to(dtypes[rng.integers(3)]),
        lambda a, b: (a.float() @ b.float()) / 8,
        lambda a, b: a - b.sum(int(rng.integers(2)), keepdim=True) / 4,
        lambda a, b: nt.cat([a[:, :2], b[:, 2:]], 1),
        lambda a, b: F.layer_norm(a.float() + b, (6,), eps=0.1),
        lambda a, b: F.dropout(a, 0.3),
        lambda a, b: a.clone().add_(b).neg_(),
        lambda a, b: a.clone().index_add_(0, nt.tensor([1, 4]).to(device), b[:2].to(a.dtype)),
    ]
    edits = [
        lambda a, b: a.copy_(b),
        lambda a, b: a[1:].add_(b[:-1]),
        lambda a, b: a.mul_(0.5),
        lambda a, b: a[:, 2].zero_(),
    ]

    def program(leaves, scratch):
        pool = list(leaves)
        for _ in range(14):
            a, b, c = (items[rng.integers(len(items))] for items in (pool, pool, scratch))
            kind = rng.integers(5)
            if kind == 0:
                edits[rng.integers(len(edits))](c, rng.choice([0, 1]) * a.detach() + scratch[0])
            elif kind == 1:
                scratch.append(c.t() if rng.integers(2) else a.detach() * 2)
                pool.append(c + b)
            else:
                pool.append(steps[rng.integers(len(steps))](a, b))
        return [pool[-1], pool[rng.integers(len(pool))], scratch.pop()]

    return program


def outcome(program, device):
    nt.manual_seed(0)
    leaves = [nt.randn(6, 6).to(device).requires_grad_() for _ in range(2)]
    state = nt.randn(6, 6).to(device)
    results = program(leaves, [state])
    (results[0].float().square().sum() + sum(leaves).sum()).backward()
    return [array(x) for x in (*results, state, *(leaf.grad for leaf in leaves))]


def test_random_programs_match_eager(device):
    emulated = device == "cuda" and "stand-in" in nt.cuda.get_device_name().lower()
    for seed in range(3 if emulated else 25 if device == "cuda" else 400):
        nt.compiler.reset()
        want = outcome(random_program(seed, device), device)
        got = outcome(nt.compile(random_program(seed, device)), device)
        for ours, reference in zip(got, want, strict=True):
            if device == "cpu":
                assert_array_equal(ours, reference, f"seed {seed}")
            else:  # A fused kernel may contract a product and a sum, which moves bfloat16 a step.
                assert_allclose(ours, reference, 2e-2, 2e-2, err_msg=f"seed {seed}")
