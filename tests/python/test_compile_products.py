"""What a plan moves into a matrix product gives the same results with every kernel."""

import pytest

import novatorch as nt
from novatorch.nn import functional as F


@pytest.fixture(autouse=True)
def every_product_repays_a_kernel(monkeypatch):
    monkeypatch.setenv("NOVATORCH_EPILOGUE_FROM", "1")


def is_emulated():
    return "stand-in" in nt.cuda.get_device_name().lower()


def on_hopper():
    return nt.cuda.get_device_capability() == (9, 0)


def each_kernel():
    hoppers = [name for name in nt.cuda.matmul.kernels() if "hopper" in name]
    for name in hoppers if on_hopper() else ["own"]:
        with nt.cuda.matmul.force_kernel(name):
            yield name


def integers(*shape, device, dtype):
    """So small that sums are exact in any order."""
    return nt.randint(-2, 3, shape).to(device, dtype)


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float16])
def test_a_gate_and_its_gradient(gpu, dtype):
    """The sizes leave ragged tiles, and on a real card several for each processor."""
    rows, width = (20, 72) if is_emulated() else (9001, 1096)
    x, up, gate = (nt.randn(s).to(gpu, dtype) for s in ((rows, 136), (width, 136), (rows, width)))
    up /= 12

    a, b = (t.requires_grad_() for t in (gate.clone(), gate.flip(0)))

    def products():
        kept = F.linear(x, up)
        forward = kept, F.gelu(kept), F.linear(x, up) * gate * 0.5
        return *forward, *nt.autograd.grad(F.silu(a) * b, (a, b), F.linear(x, up))

    want = products()
    for name in each_kernel():
        for ours, reference in zip(nt.compile(products)(), want, strict=True):
            assert nt.allclose(ours, reference, 2e-2, 2e-2), name
    assert nt.compiler.explain().count("matmul + ") == 3


@pytest.mark.parametrize("depth", [8, 328, 904])
def test_two_operands_that_are_halves_of_one_matrix(gpu, depth):
    """A tile leaves during the next one's steps through the depth, or after them."""
    rows, width = (20, 72) if is_emulated() else (9001, 1096)
    x, weight = (integers(n, depth, device=gpu, dtype=nt.bfloat16) for n in (rows, width))
    left, right = integers(rows, 2 * width, device=gpu, dtype=nt.bfloat16).chunk(2, 1)

    def products():
        return nt.where(left > right, F.linear(x, weight), right)

    want = products()
    for name in each_kernel():
        assert nt.equal(nt.compile(products)(), want), name
    assert "matmul + " in nt.compiler.explain()


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float16])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(130, 24, 72), (9001, 776, 520), (200, 2600, 3001)]
)
def test_a_bias_gets_its_gradient_inside_the_weights(gpu, dtype, rows, inputs, outputs):
    if is_emulated() and outputs > 100:
        pytest.skip("too large for the stand-in")
    x, dy = (integers(rows, n, device=gpu, dtype=dtype) for n in (inputs, outputs))
    layer = nt.nn.Linear(inputs, outputs).to(gpu, dtype)
    y = layer(x)
    want = [(dy.double().t() @ x.double()).to(dtype), dy.double().sum(0).to(dtype)]
    gradients = nt.compile(
        lambda: nt.autograd.grad(y, [*layer.parameters()], dy, retain_graph=True)
    )
    for name in each_kernel():
        for ours, exact in zip(gradients(), want, strict=True):
            assert nt.equal(ours, exact), name
    assert ("matmul + sum" in nt.compiler.explain()) == on_hopper()


def sum_first(a, b):
    return a.sum(0, dtype=nt.float32), a.t() @ b


def changed_between(a, b):
    product = a.t() @ b
    return product, a.add_(1).sum(0)


def product_reads_the_sum(a, b):
    return [F.linear(a.t(), a.t(), a.sum(0))]


def other_sums(a, b):
    return a.t() @ b, a.sum(1), a.mean(0), a[:128].sum(0), a.view(512, 32).sum(0)


@pytest.mark.parametrize(
    "function", [sum_first, changed_between, product_reads_the_sum, other_sums]
)
def test_only_the_sum_of_the_same_columns_joins(gpu, function):
    a, b = (integers(256, n, device=gpu, dtype=nt.bfloat16) for n in (64, 40))
    got, want = nt.compile(function)(a.clone(), b), function(a.clone(), b)
    assert all(nt.equal(ours, exact) for ours, exact in zip(got, want, strict=True))
    report = nt.compiler.explain()
    joined = "sum + matmul" in report or "matmul + sum" in report
    assert joined == (on_hopper() and function is sum_first)
