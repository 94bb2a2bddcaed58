"""Results stay right in 16 bits, under autocast, far from one, and beside NaN and infinity."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch
from novatorch import linalg
from novatorch.nn import functional as F
from twins import array, normal

HALVES = [novatorch.float16, novatorch.bfloat16]
INF, NAN = math.inf, math.nan


def signs(x):
    return x.detach().sign()


def classes(x):
    return novatorch.arange(len(x), device=x.device) % x.shape[1]


# Each takes three [64, 48] tensors.
COMPOSITES = {
    "mse": lambda x, y, w: (F.mse_loss(x * 128, y), F.mse_loss(x, y, weight=w.abs())),
    "huber": lambda x, y, w: F.huber_loss(x, y, "none", weight=w),
    "kl_div": lambda x, y, w: F.kl_div(x * 256, y.abs(), reduction="batchmean"),
    "bce": lambda x, y, w: F.binary_cross_entropy_with_logits(
        x * 8, signs(y).relu(), w, reduction="none"
    ),
    "gaussian": lambda x, y, w: F.gaussian_nll_loss(x, y, w.abs().clamp(min=0.5), reduction="none"),
    "poisson": lambda x, y, w: F.poisson_nll_loss(x, y.abs() * 4, full=True, reduction="none"),
    "ranking": lambda x, y, w: F.margin_ranking_loss(x, y, signs(w), 0.3, reduction="none"),
    "triplet": lambda x, y, w: F.triplet_margin_loss(x, y, w, reduction="none"),
    "multi_margin": lambda x, y, w: F.multi_margin_loss(x, classes(x), 2, reduction="none"),
    "response_norm": lambda x, y, w: F.local_response_norm(x[None] * 256, 5),
    "addmm": lambda x, y, w: (
        w[:, :1].addmm(x, y.t(), beta=0.7, alpha=1.3),
        w[:, 0].addmm(x, y.t()),
    ),
    "baddbmm": lambda x, y, w: w[:32, :32].baddbmm(
        x.view(2, 32, 48) * 256, y.view(2, 48, 32) * 256, alpha=1e-5
    ),
    "addmv": lambda x, y, w: (w[:, 0].addmv(x, y[0]), w.addr(x[:, 0], y[0], alpha=3)),
    "normalize": lambda x, y, w: (
        F.normalize(x * 8192),
        F.normalize(x * 0),
        F.cosine_similarity(x, y),
        x.renorm(3, 0, 1),
    ),
    "distances": lambda x, y, w: (
        novatorch.cdist(x * 64, y * 64),
        F.pdist(x),
        F.pairwise_distance(x, y),
    ),
    "statistics": lambda x, y, w: (
        (x * 64).cov(),
        x.corrcoef(),
        x.quantile(0.3, 0),
        novatorch.trapezoid(x),
    ),
    "gradient": lambda x, y, w: novatorch.gradient(x),
    "logit": lambda x, y, w: x.logit(2.0**-14),
    "cross": lambda x, y, w: x[:, :3].cross(y[:, :3], 1),
    "scatter_reduce": lambda x, y, w: tuple(
        x[0].scatter_reduce(0, classes(y) // 4, y[:, 0], how) for how in ("mean", "prod")
    ),
    "fold": lambda x, y, w: F.fold(x[:, :36], 13, 8),
    "vecdot": lambda x, y, w: linalg.vecdot(x, y),
    "affine_grid": lambda x, y, w: F.affine_grid(x[None, :2, :3], [1, 1, 3, 700], False),
    "grid_sample": lambda x, y, w: F.grid_sample(
        x[None, None], y.view(1, -1, 8, 2), "bicubic", "reflection", False
    ),
    "bag": lambda x, y, w: F.embedding_bag(
        classes(x).view(2, -1), x, mode="sum", per_sample_weights=w[:, 0].view(2, -1)
    ),
}


def outputs_of(name, inputs):
    outputs = COMPOSITES[name](*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_rounds_once(name, dtype, device):
    inputs = [normal(novatorch, 64, 48, seed=seed, device=device).to(dtype) for seed in range(3)]
    exact = outputs_of(name, [x.double() for x in inputs])
    for got, want in zip(outputs_of(name, inputs), exact, strict=True):
        assert got.dtype == dtype
        noise = 1e-5 * want.abs().max().item()
        assert_allclose(array(got.double()), array(want), novatorch.finfo(dtype).eps / 2, noise)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: linalg.lstsq(x, x[:, :2].exp()).solution,
        lambda x: F.affine_grid(x[None, :2, :3], [1, 1, 600, 3], False),
        lambda x: F.local_response_norm(x[None], 3),
        lambda x: novatorch.cdist(x.bfloat16(), x + 1),
        lambda x: x.cov(),
        lambda x: (
            novatorch.distributions.MultivariateNormal(
                x[0], x.cov()[:6, :6] + x.new_ones(6).diag()
            ).covariance_matrix
        ),
        lambda x: x[0].dot(x[1]),
        lambda x: F.bilinear(x, x, x[:36].view(6, 6, 6)),
        lambda x: linalg.matrix_power(x[:6], 3),
        lambda x: x[:6].clone().addmm_(x.t(), x),
    ],
)
def test_autocast_does_not_reach_into_a_composite(call, device):
    x = normal(novatorch, 40, 6, device=device)
    with novatorch.autocast(device, novatorch.bfloat16):
        got = call(x)
    assert got.dtype == novatorch.float32
    assert_allclose(array(got), array(call(x)), 1e-6)


def test_autocast_lowers_a_matrix_times_a_vector_only_on_a_gpu(device):
    x = normal(novatorch, 6, 6, device=device)
    with novatorch.autocast(device, novatorch.bfloat16):
        dtypes = {x.mv(x[0]).dtype, x[0].addmv(x, x[0]).dtype}
    assert dtypes == {novatorch.float32 if device == "cpu" else novatorch.bfloat16}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rows", [4, 40000])  # few picks of many rows go through a hash table
@pytest.mark.parametrize("deterministic", [False, True])
def test_many_16_bit_values_sent_to_one_place_all_count(
    dtype, rows, deterministic, device, monkeypatch
):
    monkeypatch.setattr(novatorch.backends.cudnn, "deterministic", deterministic)
    places = novatorch.tensor([1, rows - 1] * 2560, device=device)
    values = novatorch.full((len(places), 3), 0.75, dtype=dtype, device=device)
    table = values.new_ones(rows, 6, requires_grad=True)
    table[places, ::2].backward(values)
    sums = table.detach().clone()
    sums[:, ::2].index_add_(0, places, values)
    assert table.grad.count_nonzero() == (sums != 1).sum() == 6
    assert table.grad[[1, -1], ::2].unique().tolist() == [1920]
    assert sums[-1].tolist() == values.new_tensor([1921, 1] * 3).tolist()
    assert F.embedding_bag(places[None], table).tolist() == [[1] * 6]


@pytest.mark.parametrize(
    "dtype,size", [("float32", 2.0**-100), ("float32", 2.0**100), ("float64", 2.0**700)]
)
def test_norms_and_their_gradients_far_from_one(dtype, size, device):
    def results(scale):
        x = (
            normal(novatorch, 30, 40, device=device).to(getattr(novatorch, dtype)) * scale
        ).requires_grad_()
        values = [x.norm(), x.norm(dim=0), x.norm(3, 1), x.norm(-2, 1), x.std(0), x[0].hypot(x[1])]
        values += [novatorch.cdist(x[:2], x[2:]), F.pdist(x), F.pdist(x, 3)]
        ratios = [
            F.normalize(x, eps=0),
            F.cosine_similarity(x, x[:1], eps=0),
            x.corrcoef(),
            x[0].atan2(x[1]),
        ]
        gradients = [
            novatorch.autograd.grad(y.flatten()[-1], x)[0]
            for y in values + [y * scale for y in ratios]
        ]
        values = [y / scale for y in values] + ratios
        return np.concatenate([array(y).ravel() for y in values + gradients])

    assert_allclose(results(size), results(1), 1e-4, 1e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_binary_cross_entropy_refuses_what_is_no_probability(compiled, device):
    loss = novatorch.compile(F.binary_cross_entropy) if compiled else F.binary_cross_entropy
    half = novatorch.full((2,), 0.5, device=device)
    for name, operands in ("target", (half, half * 510)), ("input", (-half, half)):
        with pytest.raises(RuntimeError, match=f"{name} should be between 0 and 1"):
            loss(*operands).item()
    assert loss(half, half).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("size", [1e-30, 1e30, 1e-250, 1e250])
def test_complex_numbers_and_their_gradients_far_from_one(size, device):
    dtype = novatorch.complex64 if 1e-30 <= size <= 1e30 else novatorch.complex128

    def results(scale):
        z = novatorch.tensor([3 - 4j, -1 + 0.5j], dtype=dtype, device=device) * scale
        z.requires_grad_()
        values = [z.abs() / scale, z.angle(), (z / z.flip(0)).real, (scale / z).imag, z.sgn().real]
        values += [z.log().real - math.log(scale), z.sqrt().imag / scale**0.5, (z**-1 * scale).real]
        gradients = [novatorch.autograd.grad(y[0], z)[0] * scale for y in values]
        return np.stack([array(y) for y in values + gradients])

    assert_allclose(results(size), results(1), 1e-5, 1e-5)


def test_what_is_masked_out_may_be_nan_or_infinite(device):
    def tensor(values):
        return novatorch.tensor(values, device=device)

    image = tensor([[[[INF, 1], [3, NAN]]]])
    for mode in "nearest", "bilinear", "bicubic":
        outside = tensor([[[[-9, -9], [9, 9], [1e30, INF], [0, -9]]]])
        assert not F.grid_sample(image, outside, mode, align_corners=False).any()
    for mode in "sum", "mean", "max":
        bags = F.embedding_bag(tensor([[0, 1]]), image[0, 0].flip(0), mode=mode, padding_idx=0)
        assert bags.tolist() == [[INF, 1]]
    assert not F.dropout2d(image, 1.0).any()
    assert not F.dropout(image, 1.0).any()
    certain = tensor([0, -INF])
    assert F.kl_div(certain, certain.exp(), reduction="sum") == 0
    assert F.kl_div(certain, certain, reduction="sum", log_target=True) == 0
    assert F.binary_cross_entropy_with_logits(tensor([INF, -INF]), tensor([1.0, 0])) == 0
    assert F.poisson_nll_loss(certain[1:], tensor([0.0])) == 0
    assert (tensor([complex(INF, 1)]) * 2).tolist() == [complex(INF, 2)]


def test_an_infinite_input_spoils_no_gradient_that_ignores_it(device):
    x = novatorch.tensor([[INF], [1]], device=device, requires_grad=True)
    frozen = F.batch_norm(x, x.new_zeros(1), x.new_ones(1), eps=3)
    for y, slope in (frozen, 0.5), (F.huber_loss(x, x.new_zeros(2, 1), "none", 0.25), 0.25):
        assert novatorch.autograd.grad(y.sum(), x)[0].tolist() == [[slope]] * 2


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])
def test_the_norm_of_gradients_far_from_one(size, device):
    tensors = [novatorch.full((count,), size, device=device) for count in (9975, 25)]
    assert novatorch.nn.utils.get_total_norm(tensors).item() / size == pytest.approx(100)


def test_erfinv_in_float32_is_accurate_to_its_ends():
    near_one = 1 - np.logspace(-7.3, 0, 4000)
    x = novatorch.tensor([*near_one, *-near_one, 1e-30, 1, -1, 2], dtype=novatorch.float32)
    assert_allclose(array(x.erfinv()), array(x.double().erfinv()), 4e-7)


def test_small_terms_are_not_lost():
    loss = F.binary_cross_entropy_with_logits(novatorch.tensor(-30.0), novatorch.tensor(0.0))
    assert loss.item() == pytest.approx(math.exp(-30), rel=1e-5, abs=0)
    pixels = novatorch.tensor([3, 200], dtype=novatorch.uint8)
    assert F.l1_loss(pixels, pixels.flip(0), reduction="sum") == 394


def assign(x, key, value):
    x[key] = value
    return x


EVERYWHERE = novatorch.ones(2, dtype=novatorch.bool)
STORES = {
    "tensor": lambda x, v: x.new_tensor([v]),
    "full": lambda x, v: x.new_full((2,), v),
    "full_like": lambda x, v: novatorch.full_like(x, v),
    "fill": lambda x, v: x.fill_(v),
    "masked_fill": lambda x, v: x.masked_fill(EVERYWHERE, v),
    "index_fill": lambda x, v: x.index_fill(0, novatorch.tensor([0]), v),
    "scatter": lambda x, v: x.scatter(0, novatorch.tensor([0]), v),
    "pad": lambda x, v: F.pad(x, (1, 0), value=v),
    "item": lambda x, v: assign(x, 0, v),
    "mask": lambda x, v: assign(x, EVERYWHERE, v),
    "list": lambda x, v: assign(x, [0], v),
}


@pytest.mark.parametrize("how", STORES)
def test_a_number_must_fit_the_dtype_that_it_is_stored_in(how):
    def store(dtype, value):
        return STORES[how](novatorch.zeros(2, dtype=getattr(novatorch, dtype)), value)[0].item()

    for misfit in (
        ("int16", 50256),
        ("uint8", 300),
        ("uint8", -0.5),
        ("int64", NAN),
        ("float32", 1j),
    ):
        with pytest.raises((RuntimeError, TypeError), match=r"overflow|imaginary|complex"):
            store(*misfit)
    assert [store("int16", -32768), store("uint8", -1), store("float16", -INF)] == [
        -32768,
        255,
        -INF,
    ]
    if how in ("tensor", "item", "mask", "list"):  # as in PyTorch
        assert store("float16", -1e9) == -INF
    else:
        with pytest.raises(RuntimeError, match="float16 without overflow"):
            store("float16", -1e9)


def test_bounds_and_factors_must_fit_too():
    pixels = novatorch.ones(2, dtype=novatorch.uint8)
    for call in (
        lambda: pixels.clamp(max=300),
        lambda: pixels.add(pixels, alpha=300),
        lambda: pixels.half().uniform_(0, 1e6),
        lambda: novatorch.randperm(300, dtype=novatorch.uint8),
    ):
        with pytest.raises(RuntimeError, match="overflow"):
            call()


@pytest.mark.parametrize("divide", [novatorch.floor_divide, novatorch.remainder, novatorch.fmod])
def test_integer_division_by_zero_is_an_error_on_the_cpu(divide):
    for zero in 0, novatorch.tensor([1, 0]):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide(novatorch.tensor([7, 7]), zero)
    assert not divide(novatorch.tensor([7.0]), 0).isfinite()


def test_dropping_an_imaginary_part_warns(device):
    with pytest.warns(UserWarning, match="imaginary part"):
        assert novatorch.tensor([1 + 2j], device=device).float() == 1


@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_bessel_functions_are_exact_on_both_sides_of_a_change_of_series(name, device):
    mpmath = pytest.importorskip("mpmath")
    points = [1e-9, 0.3, 5, 12.4, 12.6, 40, 1e4]
    exact = [float(getattr(mpmath, f"bessel{name[0]}")(int(name[1]), x)) for x in points]
    x = novatorch.tensor(points, dtype=novatorch.float64, device=device)
    assert_allclose(array(getattr(novatorch.special, f"bessel_{name}")(x)), exact, 1e-10, 1e-11)
