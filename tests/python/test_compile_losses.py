"""Cross-entropy fused with its gradient and with the projection gives what float64 gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, names, on_hopper, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")


def operands(rows, classes, spread):
    """Small integers times a power of two, so that the logits are exact in bfloat16 too."""
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-1, 2, (rows, 72)) * spread, rng.integers(-1, 2, (classes, 72))
    targets = rng.integers(classes, size=rows)
    targets[::3] = (x @ weight.T).argmax(1)[::3]
    targets[[1, 2]] = -100, classes - 1
    return x, weight, targets


def check(loss_of, device, rows, classes, spread=0.25, dtype=nt.bfloat16):
    def outcome(function, device, dtype):
        x, weight, targets = map(nt.tensor, operands(rows, classes, spread))
        x, weight = (t.to(device, dtype).requires_grad_() for t in (x, weight))
        with nt.autocast(device, nt.bfloat16, enabled=dtype == nt.bfloat16):
            loss, *held = function(x, weight, targets.to(device))
        (loss * nt.linspace(0.5, 2, loss.numel(), device=device)).sum().backward()
        return [t.detach().double().cpu().numpy() for t in (loss, x.grad, weight.grad, *held)]

    want = outcome(loss_of, "cpu", nt.float64)
    # A gradient is rounded three times, and its largest terms may cancel.
    tolerance = 3 * 2**-8 if dtype == nt.bfloat16 else 1e-5
    for ours, exact in zip(outcome(nt.compile(loss_of), device, dtype), want, strict=True):
        assert_allclose(ours, exact, rtol=0, atol=tolerance * np.abs(exact).max())
        assert np.linalg.norm(ours - exact) <= tolerance / 3 * np.linalg.norm(exact)


def takes_one_pass():
    return any("loss" in names(step["outputs"]) for step in steps("cross_entropy_backward"))


def assert_projection_is_fused(device):
    assert bool(steps("linear_cross_entropy")) == (device == "cpu" or on_hopper(device))
    assert takes_one_pass() != bool(steps("linear_cross_entropy"))


@pytest.mark.parametrize("spread", [0.25, 8], ids=["ordinary", "losses in the hundreds"])
@pytest.mark.parametrize(("rows", "classes"), [(300, 1000), (37, 65), (130, 1027)])
def test_the_projection_is_fused(device, rows, classes, spread):
    def each_row(x, weight, targets):
        return [F.cross_entropy(F.linear(x, weight), targets, reduction="none")]

    check(each_row, device, rows, classes, spread)
    assert_projection_is_fused(device)


def test_other_layouts_and_widened_logits(device):
    def mean(x, weight, targets):
        logits = x.t().contiguous().t() @ weight.t().contiguous()
        return [F.cross_entropy(logits if logits.dtype == nt.float64 else logits.float(), targets)]

    check(mean, device, 48, 296)
    assert_projection_is_fused(device)


@pytest.mark.parametrize("dtype", [nt.bfloat16, nt.float32])
@pytest.mark.parametrize("classes", [64, 65, 20001])
def test_logits_that_are_held_are_read_once(device, classes, dtype):
    def with_logits(x, weight, targets):
        logits = F.linear(x, weight)
        return F.cross_entropy(logits, targets, label_smoothing=0.1), logits

    check(with_logits, device, 5, classes, dtype=dtype)
    assert takes_one_pass()


@pytest.mark.parametrize("spread", [0.25, 8])
@pytest.mark.parametrize("classes", [67, 1026])
def test_a_projection_with_a_bias(device, classes, spread):
    """Hopper's kernel reads the bias in pairs."""

    def with_bias(x, weight, targets):
        return [F.cross_entropy(F.linear(x, weight, weight[:, 0] * 8 * spread), targets)]

    check(with_bias, device, 150, classes, spread)
    assert takes_one_pass() == (device != "cpu" and not (on_hopper(device) and classes % 2 == 0))


def test_a_gradient_that_needs_the_loss_comes_after_it(device):
    def squared(x, weight, targets):
        return [F.cross_entropy(F.linear(x, weight), targets).square()]

    check(squared, device, 20, 64, dtype=nt.float32)
    assert not takes_one_pass()


def test_a_bad_target_is_reported(gpu):
    weight = nt.ones(16, 8, device=gpu, dtype=nt.bfloat16, requires_grad=True)
    targets = nt.tensor([3, 16] * 8, device=gpu)
    nt.compile(lambda: F.cross_entropy(F.linear(weight, weight), targets))().backward()
    with pytest.raises(IndexError, match="index 16"):
        nt.cuda.synchronize()
