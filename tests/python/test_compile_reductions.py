"""Reductions are fused with the expressions around them, as in norms that are written by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, having, is_emulated, ops, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")


def outcome(function, shapes, device, dtype):
    nt.manual_seed(0)
    inputs = [nt.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    y = function(*inputs)
    y.backward(nt.randn(y.shape).to(y))
    results = (y, *(x.grad for x in inputs if x.grad is not None))
    return [t.detach().double().cpu().numpy() for t in results]


def check(function, shapes, device, dtype=nt.float32):
    nt.compiler.reset()
    got = outcome(nt.compile(function), shapes, device, dtype)
    tolerance = 2e-4 if dtype == nt.float32 else 2e-2
    for ours, eager in zip(got, outcome(function, shapes, device, dtype), strict=True):
        assert_allclose(ours, eager, tolerance, tolerance * max(1, np.sqrt(np.mean(eager**2))))


def rms_norm(x, weight):
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).type_as(x) * weight


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(64, nt.float32), (37, nt.bfloat16), (1200, nt.bfloat16), (4104, nt.float32)],
)
def test_rms_norm_and_its_gradient_are_one_kernel(device, width, dtype):
    check(rms_norm, [(3, 43, width), (width,)], device, dtype)
    assert ops() == {"row_reduction": 1}


def test_a_row_may_be_summed_twice(device):
    check(layer_norm, [(130, 96), (96,), (96,)], device)
    assert steps("row_reduction")[0]["parts"].count("mean") == 2


@pytest.mark.parametrize("width", [8, 8200])
def test_other_widths_are_fused_into_plain_reductions(gpu, width, monkeypatch):
    monkeypatch.delenv("NOVATORCH_FORCE_FUSION")
    check(rms_norm, [(130, width), (width,)], gpu)
    assert "row_reduction" not in ops()
    assert [step["parts"][0] for step in having("reduce", "prologue")] == ["pow", "mul"]


REDUCTIONS = {
    "all": lambda x, y: (x - y).square().mean().sqrt(),
    "middle": lambda x, y: (x * y).sum(1).tanh(),
    "channels": lambda x, y: (x * y[:, :1]).sum((0, 2)) * 2,
    "largest": lambda x, y: (x + y[0, 0]).abs().amax(-1).log(),
    "transposed": lambda x, y: (x.transpose(0, 2) * 2).amin(0) + 1,
    "position": lambda x, y: ((x * y).argmax(2) + 1) * y[..., 0],
    "count": lambda x, y: (x > y).sum(0) * 3 * y[0],
}


@pytest.mark.parametrize("width", [64, 67])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_any_reduction_takes_an_expression_on_either_side(name, width, device):
    check(REDUCTIONS[name], [(5, 6, width)] * 2, device)
    first = next(step for step in steps() if "reduc" in step["op"])
    assert first["op"] == "row_reduction" or {"prologue", "epilogue"} <= first.keys()


def test_a_variance_keeps_its_own_divisor(device):
    for correction in 0, 1, 7:
        check(
            lambda x, c=correction: x / x.var(-1, correction=c, keepdim=True), [(128, 16)], device
        )


def test_rotary_positions_are_one_kernel(device):
    def rotate(x, cos, sin):
        first, second = (x := x.transpose(1, 2)).chunk(2, dim=-1)
        return x * cos.detach() + nt.cat((-second, first), dim=-1) * sin.detach()

    check(rotate, [(2, 5, 3, 16), (5, 16), (5, 16)], device)
    assert steps()[0]["parts"].count("add") == 2


def test_a_cheap_result_is_made_again_for_the_backward_pass(device):
    def gated(x, y, weight):
        h = F.silu(x) * y
        for _ in range(16):
            h = h @ weight.detach() / 3
        return h

    check(gated, [(8, 8)] * 3, device)
    assert steps()[-1]["parts"].count("silu") == 2


def random_rows(seed):
    """Ops drawn from the seed that mix sums, broadcasts and halves, on square matrices."""
    steps = [
        lambda a, b: a + b,
        lambda a, b: (a * b).tanh(),
        lambda a, b: a - b.mean(-1, keepdim=True),
        lambda a, b: a * (b.sum(-1, keepdim=True) / 128).cos(),
        lambda a, b: a + b.mean(-1),
        lambda a, b: a + b.mean(0),
        lambda a, b: a * b[:, :1] + b[3],
        lambda a, b: nt.cat([b[:, 64:].neg(), a[:, :64]], 1),
        lambda a, b: nt.cat([b[64:] * a[:64], a[:64]]),
        lambda a, b: a.t(),
        lambda a, b: a.clone().sub_(b.mean(1, keepdim=True)).mul_(0.5),
        lambda a, b: a @ b / 16,
    ]

    def program(*leaves):
        rng, pool = np.random.default_rng(seed), list(leaves)
        for _ in range(10):
            a, b = pool[-1], pool[rng.integers(len(pool))]
            pool.append(steps[rng.integers(len(steps))](*((a, b) if rng.integers(2) else (b, a))))
        return pool[-1]

    return program


def test_random_programs_match_eager(device):
    for seed in range(2 if is_emulated(device) else 12 if device == "cuda" else 100):
        check(random_rows(seed), [(128, 128)] * 2, device)


def pass_messages(source, target):
    def layer(x, weights):
        messages = x[source.to(x.device)] * weights.sigmoid()[:, None]
        return nt.zeros_like(x).index_add(0, target.to(x.device), messages).tanh()

    return layer


@pytest.mark.parametrize("width", [24, 7])
def test_messages_along_edges_are_never_stored(width, device):
    source, target = nt.randint(-50, 50, (300,)).to(device), nt.randint(50, (300,)).to(device)
    check(pass_messages(source, target), [(50, width), (300,)], device)
    assert not ops()["index"] and not ops()["index_put"]
    written = [out for step in steps("row_reduction") for out in step["outputs"]]
    assert all(out["shape"][0] == 50 or out["strides"][1] == 0 for out in written)


def test_a_table_may_have_as_many_rows_as_are_gathered(device):
    order = nt.randperm(200).to(device)
    check(lambda x: (x @ x.T)[order].exp2().clamp(max=3), [(200, 3)], device)


@pytest.mark.parametrize(("source", "target"), [(50, 0), (0, -1)])
def test_a_bad_index_of_a_fused_gather_or_scatter_raises(source, target, device):
    layer = pass_messages(*(nt.full((300,), index, device=device) for index in (source, target)))
    with pytest.raises(IndexError, match=f"index {source + target} "):
        nt.compile(layer)(nt.ones(50, 24, device=device), nt.ones(300, device=device)).cpu()


def test_a_deterministic_scatter_is_not_fused(gpu):
    index = nt.randint(50, (300,)).cuda()
    nt.compiler.reset()
    for is_deterministic in False, True:
        nt.use_deterministic_algorithms(is_deterministic)
        try:
            nt.compile(pass_messages(index, index))(nt.ones(50, 24).cuda(), nt.ones(300).cuda())
        finally:
            nt.use_deterministic_algorithms(False)
        assert bool(ops()["index_put"]) == is_deterministic
