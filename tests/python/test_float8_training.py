"""Linear layers that train in float8."""

import numpy as np
import pytest

import novatorch as nt
from novatorch import quant


def values_of(x):
    return x.detach().cpu().double().numpy()


def rounded(x, dtype):
    """What the layer is to multiply in place of x."""
    x = x.detach().cpu().float()
    scale = x.abs().max() / nt.finfo(dtype).max
    return values_of((x * scale.reciprocal()).to(dtype)) * scale.item()


def assert_near(got, want, tolerance):
    np.testing.assert_allclose(values_of(got), want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize(("size", "autocast"), [((144, 272, 136), True), ((37, 21, 131), False)])
def test_all_three_products_are_of_the_rounded_operands(device, size, autocast):
    nt.manual_seed(0)
    (m, n, k), dtype = size, nt.bfloat16 if autocast else nt.float32
    x = nt.randn(1, m, k, dtype=dtype).to(device).requires_grad_()
    weight, bias = (nt.randn(s).mul(0.02).to(device).requires_grad_() for s in ((n, k), (n,)))
    dy = nt.randn(1, m, n).mul(1e-9).to(device, dtype)
    with nt.autocast(device, nt.bfloat16, enabled=autocast):
        y = quant.float8_linear(x, weight, bias)
    y.backward(dy)
    a, b = rounded(x[0], nt.float8_e4m3fn), rounded(weight, nt.float8_e4m3fn)
    g, tolerance = rounded(dy[0], nt.float8_e5m2), 5e-3 if autocast else 1e-3
    assert (y.dtype, y.shape) == (dtype, (1, m, n))
    assert_near(y[0], a @ b.T + values_of(bias), tolerance)
    assert_near(x.grad[0], g @ b, tolerance)
    assert_near(weight.grad, g.T @ a, 1e-3)
    assert_near(bias.grad, values_of(dy[0]).sum(0), tolerance)


@pytest.mark.parametrize("learns", range(3))
def test_any_one_operand_may_learn_alone(device, learns):
    def gradient(linear):
        operands = [nt.full(shape, 2.0, device=device) for shape in ((3, 5), (7, 5), (7,))]
        operands[learns].requires_grad_()
        linear(*operands).relu_().sum().backward()
        return operands[learns].grad

    assert_near(gradient(quant.float8_linear), values_of(gradient(nt.nn.functional.linear)), 1e-6)


def test_zeros_stay_zeros_and_overflow_shows(device):
    weight = nt.ones(3, 5, device=device)
    assert not quant.float8_linear(nt.zeros(2, 5, device=device), weight).any()
    assert quant.float8_linear(nt.zeros(0, 5, device=device), weight).shape == (0, 3)
    for bad in nt.inf, nt.nan:
        x = nt.ones(2, 5, device=device)
        x[1, 2] = -bad
        assert not quant.float8_linear(x, weight)[1].isfinite().any()


def small_gpt(device):
    nt.manual_seed(0)
    return nt.GPT(nt.GPTConfig(16, 16, 64, 1, 1)).to(device)


def train(model, tokens, steps):
    optimizer = nt.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        with nt.autocast(tokens.device.type, nt.bfloat16):
            loss = model.compute_loss(model(tokens[:, :-1]), tokens[:, 1:])
        loss.backward()
        optimizer.step()
    return loss.item()


def test_a_gpt_learns_as_in_bfloat16_eagerly_and_compiled(device, monkeypatch):
    monkeypatch.setenv("NOVATORCH_EPILOGUE_FROM", "1")
    tokens = (nt.arange(34, device=device) * 5 % 16).view(2, 17)
    first, plain = (train(small_gpt(device), tokens, steps) for steps in (1, 8))
    eager = train(quant.float8_training(small_gpt(device)), tokens, 8)
    compiled = train(nt.compile(quant.float8_training(small_gpt(device))), tokens, 8)
    assert plain < first / 2
    assert eager != plain
    assert [eager, compiled] == pytest.approx([plain, plain], rel=0.03)


def test_conversion_keeps_parameters_and_leaves_the_head():
    def converted(model):
        return [name for name, m in model.named_modules() if isinstance(m, quant.Float8Linear)]

    model = small_gpt("cpu")
    before = {name: id(p) for name, p in model.state_dict(keep_vars=True).items()}
    assert quant.float8_training(quant.float8_training(model)) is model
    assert {name: id(p) for name, p in model.state_dict(keep_vars=True).items()} == before
    assert len(converted(model)) == 4
    assert type(model.head) is nt.nn.Linear
    assert converted(quant.float8_training(small_gpt("cpu"), skip="blocks")) == ["head"]
    assert not converted(quant.quantize(model, "int8"))


def test_what_cannot_be_done_is_refused():
    x = nt.ones(2, 2, requires_grad=True)
    with pytest.raises(ValueError, match="no Linear layer left"):
        quant.float8_training(nt.nn.ReLU())
    with pytest.raises(RuntimeError, match="weight of float64"):
        quant.float8_linear(x, x.double())
    with pytest.raises(RuntimeError, match=r"bias \[3\]"):
        quant.float8_linear(x, x, nt.ones(3))
    with pytest.raises(NotImplementedError, match="no second gradient"):
        nt.autograd.grad(quant.float8_linear(x, x).sum(), x, create_graph=True)
