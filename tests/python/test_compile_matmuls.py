"""What a plan moves into a matmul gives the same results with every kernel."""

import pytest

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, having, is_emulated, on_hopper, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")


def is_slow(device):
    return device == "cpu" or is_emulated(device)


def sums_inside():
    return any("sum" in step["parts"] for step in having("matmul", "prologue"))


def each_kernel(device):
    hoppers = [name for name in nt.cuda.matmul.kernels() if "hopper" in name]
    for name in hoppers if on_hopper(device) else ["own"]:
        with nt.cuda.matmul.force_kernel(name):
            yield name


def integers(*shape, device, dtype):
    """So small that sums are exact in any order."""
    return nt.randint(-2, 3, shape).to(device, dtype)


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float16])
def test_a_gate_and_its_gradient(device, dtype):
    """The sizes leave ragged tiles, and on a real card several for each processor."""
    rows, width = (20, 72) if is_slow(device) else (9001, 1096)
    x, up, gate = (
        nt.randn(s).to(device, dtype) for s in ((rows, 136), (width, 136), (rows, width))
    )
    up /= 12

    a, b = (t.requires_grad_() for t in (gate.clone(), gate.flip(0)))

    def matmuls():
        kept = F.linear(x, up)
        forward = kept, F.gelu(kept), F.linear(x, up) * gate * 0.5
        return *forward, *nt.autograd.grad(F.silu(a) * b, (a, b), F.linear(x, up))

    want = matmuls()
    for name in each_kernel(device):
        for ours, reference in zip(nt.compile(matmuls)(), want, strict=True):
            assert nt.allclose(ours, reference, 2e-2, 2e-2), name
    assert len(having("matmul", "epilogue")) == 3


@pytest.mark.parametrize("depth", [8, 328, 904])
def test_two_operands_that_are_halves_of_one_matrix(device, depth):
    """A tile leaves during the next one's steps through the depth, or after them."""
    rows, width = (20, 72) if is_slow(device) else (9001, 1096)
    x, weight = (integers(n, depth, device=device, dtype=nt.bfloat16) for n in (rows, width))
    left, right = integers(rows, 2 * width, device=device, dtype=nt.bfloat16).chunk(2, 1)

    def matmuls():
        return nt.where(left > right, F.linear(x, weight), right)

    want = matmuls()
    for name in each_kernel(device):
        assert nt.equal(nt.compile(matmuls)(), want), name
    assert having("matmul", "epilogue")


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float16])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(130, 24, 72), (9001, 776, 520), (200, 2600, 3001)]
)
def test_a_bias_gets_its_gradient_inside_the_weights(device, dtype, rows, inputs, outputs):
    if is_slow(device) and outputs > 100:
        pytest.skip("too large without a GPU")
    x, dy = (integers(rows, n, device=device, dtype=dtype) for n in (inputs, outputs))
    layer = nt.nn.Linear(inputs, outputs).to(device, dtype)
    y = layer(x)
    want = [(dy.double().t() @ x.double()).to(dtype), dy.double().sum(0).to(dtype)]
    gradients = nt.compile(
        lambda: nt.autograd.grad(y, [*layer.parameters()], dy, retain_graph=True)
    )
    for name in each_kernel(device):
        for ours, exact in zip(gradients(), want, strict=True):
            assert nt.equal(ours, exact), name
    assert sums_inside() == (device == "cpu" or on_hopper(device))


@pytest.mark.parametrize(("depth", "rank"), [(64, 8), (200, 16), (328, 136)])
def test_an_adapter_joins_its_layer_in_both_passes(device, depth, rank):
    rows, width = (20, 1096) if is_slow(device) else (4001, 1096)
    shapes = (rows, depth), (width, depth), (rank, depth), (width, rank), (width,), (rows, width)
    # Few values are not zero, so that every sum is exact in float16.
    x, weight, down, up, bias, dy = (
        integers(*shape, device=device, dtype=nt.float16) * (nt.rand(shape, device=device) < 0.1)
        for shape in shapes
    )

    def layer():
        y = (F.linear(x, weight, bias) + F.linear(F.linear(x, down), up) * 2).relu()
        return y, *nt.autograd.grad(y, x, dy)

    x.requires_grad_()
    want = layer()
    for name in each_kernel(device):
        for ours, exact in zip(nt.compile(layer)(), want, strict=True):
            assert nt.equal(ours, exact), name
    assert len(steps("matmul_sum")) == (2 if device == "cpu" or on_hopper(device) else 0)


SUMS = {
    "three terms": (lambda p, q, r: p().float() + r + q().float(), 1),
    "a term that is read again": (lambda p, q, r: ((y := p()) + q()) * y, 0),
    "a sum that is read again": (lambda p, q, r: ((y := p() + r) + q()) * y, 0),
    "a difference": (lambda p, q, r: r - p() + q(), 0),
    "a transposed term": (lambda p, q, r: p().t() + q(), 0),
    "an operand that changes": (lambda p, q, r: p(r) + q(r.add_(1)), None),
}


@pytest.mark.parametrize("name", SUMS)
def test_only_terms_of_one_sum_are_joined(device, name):
    a, b, c = (integers(16, 16, device=device, dtype=nt.float16) for _ in range(3))
    formula, count = SUMS[name]

    def total():
        return formula(lambda x=a: x @ b, lambda x=b: x @ c, a + c)

    assert nt.equal(nt.compile(total)(), total())
    assert count is None or len(steps("matmul_sum")) == count * (
        device == "cpu" or on_hopper(device)
    )


def sum_first(a, b):
    return a.sum(0, dtype=nt.float32), a.t() @ b


def changed_between(a, b):
    product = a.t() @ b
    return product, a.add_(1).sum(0)


def matmul_reads_the_sum(a, b):
    return [F.linear(a.t(), a.t(), a.sum(0))]


def other_sums(a, b):
    return a.t() @ b, a.sum(1), a.mean(0), a[:128].sum(0), a.view(512, 32).sum(0)


@pytest.mark.parametrize("function", [sum_first, changed_between, matmul_reads_the_sum, other_sums])
def test_only_the_sum_of_the_same_columns_joins(device, function):
    a, b = (integers(256, n, device=device, dtype=nt.bfloat16) for n in (64, 40))
    got, want = nt.compile(function)(a.clone(), b), function(a.clone(), b)
    assert all(nt.equal(ours, exact) for ours, exact in zip(got, want, strict=True))
    if device == "cuda" or function is not other_sums:  # the CPU's decomposition takes any sum
        assert sums_inside() == (function is sum_first and (device == "cpu" or on_hopper(device)))
