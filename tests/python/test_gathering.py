"""grid_sample, fold, embedding_bag, ctc_loss and softmax over channels, past one tile or block."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import novatorch
from novatorch.nn import functional as F
from twins import array

RNG = np.random.default_rng(0)


def agree(torch, device, function, *values, tolerance=1e-9):
    """Compares the result and its gradients. The last two dimensions of inputs change places."""

    def results(fw, device):
        inputs = [fw.tensor(x.swapaxes(-1, -2).copy(), device=device) for x in values]
        y = function(fw, *(x.requires_grad_().mT for x in inputs))
        weights = fw.arange(y.numel(), device=device).view(y.shape).to(y.dtype).cos()
        return y, *fw.autograd.grad(y, inputs, weights)

    for got, want in zip(results(novatorch, device), results(torch, "cpu"), strict=True):
        assert_allclose(array(got), array(want), tolerance, tolerance)


@pytest.fixture(params=[False, True], ids=["any-order", "deterministic"])
def either_order(request):
    novatorch.use_deterministic_algorithms(request.param)
    yield
    novatorch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "mode,padding,corners,sides,points",
    [
        ("bilinear", "zeros", False, (9, 7), (50, 45)),
        ("bilinear", "reflection", True, (1, 7), (5, 4)),
        ("bicubic", "reflection", False, (9, 7), (5, 4)),
        ("bilinear", "border", False, (3, 4, 5), (2, 5, 4)),
        ("bilinear", "zeros", False, (9, 7), (0, 4)),
    ],
)
def test_grid_sample(mode, padding, corners, sides, points, device, torch, either_order):
    def sample(fw, x, grid):
        return fw.nn.functional.grid_sample(x, grid, mode, padding, corners)

    image, grid = RNG.normal(size=(2, 18, *sides)), RNG.normal(size=(2, *points, len(sides)))
    agree(torch, device, sample, image, grid)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample_has_second_derivatives_and_passes_nan_on(mode, device):
    x, grid = (
        novatorch.tensor(RNG.normal(size=shape) / 2, device=device, requires_grad=True)
        for shape in ((1, 2, 3, 2), (1, 1, 3, 2))
    )
    assert novatorch.autograd.gradgradcheck(lambda *xs: F.grid_sample(*xs, mode), (x, grid))
    assert F.grid_sample(x, grid * np.nan, mode, "border").isnan().all()


@pytest.mark.parametrize(
    "settings", [(3, 1, 1, 1), ((2, 3), (3, 1), (0, 2), (2, 3)), ((9, 8), 1, 0, 2)], ids=str
)
def test_unfold_and_fold(settings, device, torch):
    def both(fw, x):
        columns = fw.nn.functional.unfold(x, *settings)
        return fw.nn.functional.fold(columns.sin(), x.shape[-2:], *settings)

    for shape in (2, 3, 11, 10), (3, 11, 10), (0, 3, 11, 10):
        agree(torch, device, both, RNG.normal(size=shape))
    with pytest.raises(RuntimeError, match="no room"):
        F.unfold(novatorch.ones(1, 2, 2, device=device), 3)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, -2])
def test_bags_of_uneven_lengths(mode, padding_idx, device, torch):
    ids, offsets = RNG.integers(0, 9, 40), [0, 0, 21, 22, 22, 40]
    ids[21] = 7

    def bags(fw, weight, *factors):
        on_device = (fw.tensor(x, device=weight.device) for x in (ids, offsets))
        settings = {"per_sample_weights": factors[0][0] if factors else None, "mode": mode}
        settings |= {"include_last_offset": True, "padding_idx": padding_idx}
        return fw.nn.functional.embedding_bag(next(on_device), weight, next(on_device), **settings)

    factors = [RNG.normal(size=(1, 40))] if mode == "sum" else []
    agree(torch, device, bags, RNG.integers(0, 3, (9, 150)).astype(float), *factors)


def test_bags_pass_nan_on_and_refuse_what_does_not_fit(device):
    weight = novatorch.tensor([[1.0], [np.nan], [2]], device=device).double()
    ids = novatorch.arange(3, device=device)
    assert F.embedding_bag(ids[None], weight, mode="max").isnan().all()
    assert F.embedding_bag(ids[:0], weight, ids[:1], mode="max").tolist() == [[0]]
    with pytest.raises(IndexError, match="index 3"):
        F.embedding_bag(ids[None] + 1, weight).item()
    for offsets in [1], [0, 4], [0, 2, 1]:
        with pytest.raises(RuntimeError, match="offsets"):
            F.embedding_bag(ids, weight, ids.new_tensor(offsets)).tolist()


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_loss(zero_infinity, device, torch):
    steps, lengths = [60, 33, 9, 1], [20, 0, 9 if zero_infinity else 4, 1]
    labels = RNG.integers(1, 3, (4, 20))

    def loss(fw, x):
        targets = fw.tensor(labels, device=x.device)
        settings = {"reduction": "none", "zero_infinity": zero_infinity}
        return fw.nn.functional.ctc_loss(x.log_softmax(2), targets, steps, lengths, **settings)

    agree(torch, device, loss, RNG.normal(size=(60, 4, 5)))


def test_ctc_loss_with_more_states_than_a_block_has_threads(device):
    labels = novatorch.arange(520, device=device) % 2 + 1
    certain = F.one_hot(labels, 3).double().log().requires_grad_()
    loss = F.ctc_loss(certain, labels, [520], [520], reduction="sum")
    loss.backward()
    assert loss == 0
    assert_array_equal(array(certain.grad), -array(certain.exp()))


def test_ctc_loss_refuses_what_does_not_fit(device):
    x, labels = novatorch.zeros(4, 1, 3, device=device).double(), novatorch.tensor([[1, 3]])
    for steps, lengths in ([5], [1]), ([4], [3]), ([4], [-1]), ([4, 4], [1, 1]):
        with pytest.raises(RuntimeError, match="lengths"):
            F.ctc_loss(x, labels, steps, lengths)
    with pytest.raises(IndexError, match="index 3"):
        F.ctc_loss(x, labels, [4], [2]).item()
    assert F.ctc_loss(x, labels, [0], [0]) == 0
    assert F.ctc_loss(x * np.nan, labels, [4], [1]).isnan()


@pytest.mark.parametrize("shape", [(3, 5, 140), (1, 50, 203)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_over_channels(name, shape, device, torch):
    values = RNG.normal(size=shape) * 30
    values[0, :-1, 0], values[0, :, 1], values[0, 2, 2] = -np.inf, -np.inf, np.nan
    agree(torch, device, lambda fw, x: getattr(x.contiguous(), name)(1), values)
    x = novatorch.tensor(values, device=device).bfloat16()
    novatorch.testing.assert_close(
        getattr(x, name)(1), getattr(x.mT.contiguous(), name)(2).mT, equal_nan=True
    )


MAPPED = {
    "grid_sample": lambda x: F.grid_sample(x, x[..., :2].tanh()),
    "fold": lambda x: F.fold(F.unfold(x[0], 2).sin(), (4, 4), 2),
    "softmax": lambda x: x.softmax(1),
    "cdist": lambda x: novatorch.cdist(x[0, 0], x[1, 1], 2, "use_mm_for_euclid_dist"),
    "median": lambda x: x.median(-1).values + x.sort().values[..., 0],
    "ctc": lambda x: F.ctc_loss(x[0], novatorch.arange(4) % 3 + 1, [3] * 4, [1] * 4, 0, "none"),
    "gru": lambda x: novatorch._C.recurrent(
        "GRU", x[0, 0], [2, 2], [x[0, 1, :2]], False, x[0].flatten(0, 1), x[1].flatten(0, 1)
    )[0],
}


@pytest.mark.parametrize("name", MAPPED)
def test_vmap_and_forward_mode_agree_with_the_plain_ops(name):
    function, samples = MAPPED[name], novatorch.tensor(RNG.normal(size=(2, 2, 3, 4, 4)))
    gradient = novatorch.func.grad(lambda x: function(x).sin().sum())
    for plain in function, gradient:
        want = novatorch.stack([plain(x) for x in samples])
        novatorch.testing.assert_close(novatorch.vmap(plain)(samples), want)
    x, step = samples[0], 1e-6 * samples[1]
    got = novatorch.func.jvp(function, (x,), (step,))[1]
    assert_allclose(array(got), array(function(x + step) - function(x - step)) / 2, 1e-5, 1e-13)
    jacobian = novatorch.func.jacrev(function)(x)
    assert not jacobian.requires_grad
    assert_allclose(array(jacobian.flatten(-4) @ step.flatten()), array(got), 1e-9, 1e-18)
