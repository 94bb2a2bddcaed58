"""Matrix products on views of every kind, against float64, and the choice of their kernel."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import novatorch as nt
from novatorch.cuda import matmul

DTYPES = ["bfloat16", "float16", "tf32", "float32", "float64"]
BENCHMARK = Path(__file__).parents[2] / "examples" / "benchmark.py"
ON_STANDIN = "STANDIN_HEADERS" in os.environ


def random_size(rng):
    """Sizes gather around the edges of runs and of tiles."""
    edge = 64 * rng.integers(1, 5) + rng.integers(-1, 2)
    return int(rng.choice([rng.integers(1, 10), 8 * rng.integers(1, 41), edge]))


def random_view(rng, shape, dtype, device):
    """Small integers, whose sums are exact in any order, in a storage that is otherwise NaN."""
    turned, broadcast, step = rng.random() < 0.5, rng.random() < 0.2, 1 + (rng.random() < 0.2)
    padding, offset = rng.choice([0, 0, 1, 8], 2).tolist()
    batch, rows, columns = shape
    lines, length = (columns, rows) if turned else (rows, columns)
    pitch = length * step + padding
    strides = (0 if broadcast else lines * pitch, *((step, pitch) if turned else (pitch, step)))
    storage = np.full(offset + batch * lines * pitch, np.nan)
    values = np.lib.stride_tricks.as_strided(storage[offset:], shape, [8 * s for s in strides])
    values[...] = rng.integers(-3, 4, shape)
    return nt.from_numpy(storage).to(device, dtype).as_strided(shape, strides, offset), values


@pytest.fixture
def precision(request, monkeypatch):
    monkeypatch.setattr(nt.backends.cuda.matmul, "allow_tf32", request.param == "tf32")
    return getattr(nt, "float32" if request.param == "tf32" else request.param)


@pytest.mark.parametrize("precision", DTYPES, indirect=True)
@pytest.mark.parametrize("seed", range(3 if ON_STANDIN else 24))
def test_random_views_multiply_exactly(device, precision, seed):
    rng = np.random.default_rng([seed, precision.itemsize])
    batch, (m, n, k) = int(rng.integers(1, 4)), (random_size(rng) for _ in range(3))
    k *= int(rng.choice([1, 1, 9]))
    a, a_values = random_view(rng, (batch, m, k), precision, device)
    b, b_values = random_view(rng, (batch, k, n), precision, device)
    with matmul.force_kernel(str(rng.choice(["", *matmul.kernels()]))):
        got = a @ b
    want = nt.from_numpy(a_values @ b_values).to(precision)
    np.testing.assert_array_equal(got.cpu().double().numpy(), want.double().numpy())


FORMULAS = {  # name: (the formula, the shape of its operand, that operand's dtype)
    "residual": ("relu(y) + other", (2, 20, 72), nt.bfloat16),
    "wider": ("y * other", (2, 20, 72), nt.float32),
    "column": ("y > other", (20, 1), nt.bfloat16),
    "mask": ("where(other, y, 0.5)", (72,), nt.bool),
    "larger": ("y - other", (3, 1, 1, 1), nt.bfloat16),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_fused_formula_equals_the_two_steps(device, name):
    text, shape, dtype = FORMULAS[name]
    rng = np.random.default_rng(0)
    x, weight, bias, other = (
        nt.from_numpy(rng.integers(-3, 4, size)).to(device, nt.bfloat16)
        for size in ((2, 20, 40), (72, 40), (72,), shape)
    )
    other = other.to(dtype)
    got = nt.linear_evaluate(x, weight, bias, text, "y other", [other])
    want = nt._C.evaluate(text, "y other", [x @ weight.T + bias, other])
    assert got.dtype == want.dtype
    assert got.tolist() == want.tolist()


def test_a_formula_has_gradients(device):
    x = nt.tensor([[1.0, -2.0]], device=device, requires_grad=True)
    weight = nt.tensor([[3.0, 1.0], [1.0, 1.0]], device=device)
    nt.linear_evaluate(x, weight, None, "relu(y) * scale", "y scale", [2]).sum().backward()
    assert x.grad.tolist() == [[6.0, 2.0]]


def test_forcing_nests_and_yields_to_what_a_kernel_cannot_do(gpu):
    x = nt.ones(1, 512, device=gpu)
    with matmul.force_kernel("simt_64x64"):
        with matmul.force_kernel("mma"):
            assert (x @ x.T).item() == 512
            assert matmul.last_kernel() == "skinny_1"
        assert (x @ x.T).item() == 512
        assert matmul.last_kernel() == "simt_64x64"


def test_an_unknown_kernel_is_refused():
    with pytest.raises(ValueError, match="no kernel is named 'fast'"), matmul.force_kernel("fast"):
        pass


MANY_MATMULS = """
import sys, novatorch as nt
nt.use_deterministic_algorithms(sys.argv[1] == "deterministic")
x = nt.ones(8192, 8192, device="cuda", dtype=nt.float16)
assert all((x @ x)[-1, -1].item() == 8192 for _ in range(120))
print(nt.cuda.matmul.last_kernel())
"""


@pytest.mark.skipif(ON_STANDIN, reason="needs a real GPU")
@pytest.mark.usefixtures("gpu")
def test_the_autotuned_choice_is_remembered_but_never_timed_when_deterministic(tmp_path):
    def run(mode):
        env = os.environ | {"NOVATORCH_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", MANY_MATMULS, mode], env=env, text=True
        )

    default = run("deterministic")
    assert not list(tmp_path.glob("kernels/choices/*"))
    choice = run("timed")
    (entry,) = tmp_path.glob("kernels/choices/*")
    written = entry.stat().st_mtime_ns
    assert entry.read_text() == choice.strip()
    assert (run("timed"), entry.stat().st_mtime_ns) == (choice, written)
    assert run("deterministic") == default


def test_the_benchmark_prints_a_checked_table():
    options = ["--quick", "--device", "cpu", "--sizes", "40x24x33", "--dtypes", "float32"]
    table = subprocess.check_output([sys.executable, BENCHMARK, *options], text=True)
    size, dtype, rate = (cell.strip() for cell in table.splitlines()[-1].split("|")[1:4])
    assert (size, dtype) == ("40 x 24 x 33", "float32")
    assert float(rate) > 0


def test_out_dtype_keeps_the_sums_of_16_bit_products(device):
    x = nt.tensor([[256.0, 1]], dtype=nt.bfloat16, device=device)
    ones, wide = nt.ones_like(x).T, nt.float32
    assert nt.mm(x, ones, out_dtype=wide).item() == 257
    assert nt.baddbmm(x[:, 1:], x[None], ones[None], wide, alpha=2).item() == 515
    with pytest.raises(RuntimeError):
        nt.mm(x.float(), ones.float(), out_dtype=nt.float16)
