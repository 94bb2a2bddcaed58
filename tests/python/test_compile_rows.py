"""Norms, softmaxes and rotary positions that are written by hand become few kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch.nn import functional as F


def kernels():
    return [line.strip() for line in nt.compiler.explain().splitlines() if line.startswith(" ")]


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
def test_rms_norm_and_its_gradient_are_one_kernel(gpu, width, dtype):
    check(rms_norm, [(3, 43, width), (width,)], gpu, dtype)
    assert len(kernels()) == 1


def test_a_row_may_be_summed_twice(gpu):
    check(layer_norm, [(130, 96), (96,), (96,)], gpu)
    assert "mean + sub + square + mean" in kernels()[0]


@pytest.mark.parametrize("width", [8, 8200])
def test_other_sums_ride_in_the_pass_before_them(gpu, width):
    check(rms_norm, [(130, width), (width,)], gpu)
    assert "pow + mean" in nt.compiler.explain()
    assert not [kernel for kernel in kernels() if kernel.startswith("mean")]
    assert any("mul + sum" in kernel for kernel in kernels())


def test_a_variance_keeps_its_own_divisor(gpu):
    for correction in 0, 1, 7:
        check(lambda x, c=correction: x / x.var(-1, correction=c, keepdim=True), [(128, 16)], gpu)


def test_rotary_positions_are_one_kernel(device):
    def rotate(x, cos, sin):
        first, second = (x := x.transpose(1, 2)).chunk(2, dim=-1)
        return x * cos.detach() + nt.cat((-second, first), dim=-1) * sin.detach()

    check(rotate, [(2, 5, 3, 16), (5, 16), (5, 16)], device)
    assert kernels()[0].count("add") == 2


def test_a_cheap_result_is_made_again_for_the_backward_pass(gpu):
    def gated(x, y, weight):
        h = F.silu(x) * y
        for _ in range(16):
            h = h @ weight.detach() / 3
        return h

    check(gated, [(8, 8)] * 3, gpu)
    assert kernels()[-1].count("silu") == 2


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
    emulated = device == "cuda" and "stand-in" in nt.cuda.get_device_name().lower()
    for seed in range(2 if emulated else 12 if device == "cuda" else 100):
        check(random_rows(seed), [(128, 128)] * 2, device)
