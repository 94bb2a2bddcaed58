"""JITCompiler: formulas as text."""

import numpy as np
import pytest

import novatorch
from novatorch import JITCompiler

execute = JITCompiler.instance().execute

FORMULAS = {  # the text: the same in either framework
    "relu(add(x, b))": lambda fw, x, b: fw.relu(x + b),
    "x + b * 2 - x / 4": lambda fw, x, b: x + b * 2 - x / 4,
    "x - b - 1 - -x ** 2": lambda fw, x, b: x - b - 1 - -(x**2),
    "2 ** b ** 2 * (x + 1e-1)": lambda fw, x, b: 2 ** (b**2) * (x + 0.1),
    "x > b && b < .5 ? gelu(x) : x % 0.75": lambda fw, x, b: fw.where(
        (x > b) & (b < 0.5), fw.nn.functional.gelu(x), x % 0.75
    ),
    "clamp(sin(x * pi), -0.5, 0.5) * sigmoid(b)": lambda fw, x, b: (
        fw.sin(x * np.pi).clamp(-0.5, 0.5) * b.sigmoid()
    ),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_values_and_gradients_match_pytorch(text, device, torch):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((3, 5)), rng.standard_normal(5)
    ours = [novatorch.tensor(a, device=device).float().requires_grad_() for a in arrays]
    theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
    got, want = execute(text, dict(zip("xb", ours, strict=True))), FORMULAS[text](torch, *theirs)
    got.sum().backward()
    want.sum().backward()
    np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=1e-5, atol=1e-5)
    for mine, reference in zip(ours, theirs, strict=True):
        gradient = novatorch.zeros_like(mine) if mine.grad is None else mine.grad
        wanted = torch.zeros_like(reference) if reference.grad is None else reference.grad
        np.testing.assert_allclose(gradient.tolist(), wanted.tolist(), rtol=1e-4, atol=1e-5)


def test_dtypes_are_promoted_as_by_the_ops(device):
    counts = novatorch.tensor([1, 2, 3], device=device)
    halves = novatorch.tensor([0.5, 1.5, 2.5], dtype=novatorch.float16, device=device)
    inputs = {"n": counts, "h": halves, "k": 2}
    for text, want in {
        "n * k + 1": counts * 2 + 1,
        "n / k": counts / 2,
        "n * h * 0.5": counts * halves * 0.5,
        "h > n - 1": halves > counts - 1,
    }.items():
        got = execute(text, inputs)
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist()), text


def test_inputs_that_it_does_not_name_are_ignored(device):
    x = novatorch.ones(2, device=device)
    others = {f"x{i}": novatorch.ones(3) for i in range(30)} | {"a b": None, 7: "seven"}
    assert execute("x + x", {"x": x} | others).tolist() == [2, 2]


def test_other_numbers_and_sizes_compile_nothing(gpu):
    def loads():
        stats = novatorch.cuda.kernel_cache.stats()
        return stats.hits + stats.misses

    def value(size, k):
        return execute("exp2(x * k) + 3", {"x": novatorch.ones(size, device=gpu), "k": k})[0].item()

    assert value(64, 1.0) == 5
    before = loads()
    assert (value(128, 2.0), loads()) == (7, before)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("", 1),
        ("relu(x +* x)", 9),
        ("relu(x", 7),
        ("x + y", 5),
        ("2 * relux(x)", 5),
        ("add(x)", 1),
        ("x 1", 3),
        ("x; } __global__ void f() {", 2),
        ("x * \N{GREEK SMALL LETTER ALPHA}", 5),
    ],
)
def test_a_mistake_is_shown_at_its_column(text, column):
    with pytest.raises(ValueError, match=f"column {column}\n"):
        execute(text, {"x": novatorch.ones(2)})


def test_other_misuse():
    x = novatorch.ones(2)
    with pytest.raises(ValueError, match="nested too deeply"):
        execute("(" * 5000 + "x" + ")" * 5000, {"x": x})
    with pytest.raises(ValueError, match="characters"):
        execute("x+" * 10**5 + "x", {"x": x})
    with pytest.raises(ValueError, match="null"):
        execute("x\0 + 1", {"x": x})
    with pytest.raises(TypeError, match="dict"):
        execute("x", [x])
    with pytest.raises(TypeError, match="'x' is a list"):
        execute("x", {"x": [1.0]})
    with pytest.raises(RuntimeError, match=r"\[2\].*\[3\]"):
        execute("x + y", {"x": x, "y": novatorch.ones(3)})
