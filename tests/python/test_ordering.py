"""Sorting, search, counting, scans and distances on long rows, with ties and NaN, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import novatorch
from novatorch.nn import functional as F
from twins import array


def tied_values(shape, dtype, device):
    """The tensor and its values. Floats include both zeros, infinities and NaN."""
    rng = np.random.default_rng(0)
    values = rng.integers(-60, 60, shape).astype(np.float64)
    if dtype.is_floating_point:
        values = values * rng.choice([1, -1, 2.0**-9, 1.0078125], shape)
        values.flat[rng.integers(0, values.size, 9)] = [np.nan, np.inf, -np.inf] * 3
    x = novatorch.tensor(values, device=device).to(dtype)
    return x, array(x.double())


@pytest.mark.parametrize("shape", [(3, 700), (1, 40000)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "int8"])
def test_selection_agrees_with_a_stable_sort(shape, dtype, device):
    x, values = tied_values(shape, getattr(novatorch, dtype), device)
    ascending = np.argsort(values, kind="stable")
    descending = np.lexsort([-np.nan_to_num(values, nan=0), ~np.isnan(values)])
    for k in 1, 20, shape[1] // 15:
        assert_array_equal(array(x.topk(k).indices), descending[:, :k])
        assert_array_equal(array(x.topk(k, largest=False).indices), ascending[:, :k])
    for k in 2, shape[1] // 2, shape[1]:
        assert_array_equal(array(x.t().kthvalue(k, 0).indices), ascending[:, k - 1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int64", "uint8"])
def test_sorting_rows_of_several_tiles(dtype, device):
    x, values = tied_values((4500, 2), getattr(novatorch, dtype), device)
    ascending = np.argsort(values, 0, kind="stable")
    descending = np.lexsort([-np.nan_to_num(values.T, nan=0), ~np.isnan(values.T)]).T
    for got, order in (x.sort(0), ascending), (x.topk(2100, 0), descending[:2100]):
        want = np.take_along_axis(values, order, 0)
        assert_array_equal(array(got.indices), order)
        assert_array_equal(array(got.values.double()), want)
        assert_array_equal(np.signbit(array(got.values.double())), np.signbit(want))


@pytest.mark.parametrize("step", [0, 1 << 8, 1 << 40])
def test_sorting_passes_over_bytes_that_do_not_vary(step, device):
    values = np.random.default_rng(0).integers(0, 500, 34000 if step == 1 << 8 else 2500) * step
    got = novatorch.tensor(values, device=device).sort()
    assert_array_equal(array(got.indices), np.argsort(values, kind="stable"))


@pytest.mark.parametrize("shape", [(), (0, 3), (9000,), (7, 50, 31)])
def test_listing_what_is_not_zero(shape, device):
    values = np.random.default_rng(0).choice([0, -0.0, np.nan, 2], shape)
    values.flat[4000:8200] = 0
    x = novatorch.tensor(values, device=device).permute(tuple(reversed(range(len(shape)))))
    assert_array_equal(array(x.nonzero()), np.argwhere(values.T))
    assert_array_equal(array(x[x > 0]), values.T[values.T > 0])


@pytest.mark.parametrize("bins", [10, 9000])  # the GPU counts the former in shared memory
def test_histograms(bins, device, torch):
    x, values = tied_values((2, 9000), novatorch.float32, device)
    want = torch.tensor(values[:, ::2]).float().histc(bins, -30, 30)
    assert_array_equal(array(x[:, ::2].histc(bins, -30, 30)), array(want))
    assert not x[:0].histc(bins, 0, 1).any()
    labels = np.random.default_rng(0).integers(0, bins, 18000)
    got = novatorch.tensor(labels, dtype=novatorch.int16, device=device)[1:].bincount(minlength=12)
    assert_array_equal(array(got), np.bincount(labels[1:], minlength=12))


@pytest.mark.parametrize("first_difference", [0, 9, 69])
def test_distinct_rows_that_start_alike(first_difference, device):
    values = np.random.default_rng(0).integers(0, 2, (40, 70))[np.arange(60) % 40]
    values[:, :first_difference] = 1
    x = novatorch.tensor(values, device=device)
    want = np.unique(values, axis=0, return_inverse=True, return_counts=True)
    for got, part in zip(x.unique(True, True, True, dim=0), want, strict=True):
        assert_array_equal(array(got).ravel(), part.ravel())
    assert_array_equal(array(x.unique(dim=0, return_counts=True)[1]), want[2])


def test_a_scan_carries_its_total_through_groups_of_tiles(device):
    values = np.random.default_rng(0).integers(0, 100, 257 * 4096 + 5, np.int8)
    assert_array_equal(array(novatorch.tensor(values, device=device).cumsum(0)), values.cumsum())


@pytest.mark.parametrize("dtype", [novatorch.float16, novatorch.int32])
def test_searching(dtype, device):
    x, values = tied_values((2, 900), dtype, device)
    numbers = x.nan_to_num(0)
    for side in "left", "right":
        want = [np.searchsorted(np.sort(row), np.nan_to_num(row, nan=0), side) for row in values]
        got = novatorch.searchsorted(x.sort().values, x.where(x == x, numbers), side=side)
        assert_array_equal(array(got)[np.isfinite(values)], np.array(want)[np.isfinite(values)])
    assert_array_equal(array(novatorch.isin(x, x[0, ::3])), np.isin(values, values[0, ::3]))
    assert not novatorch.searchsorted(x[0, :0], x).any()


@pytest.mark.parametrize("shape,dim", [((2, 9000), 1), ((300, 5), 0)])
def test_long_scans_and_their_gradients(shape, dim, device, torch):
    values = np.random.default_rng(0).standard_normal(shape)

    def results(fw, device):
        x = fw.tensor(values, device=device, requires_grad=True)
        ties = (x.detach() * 4).round()
        ties[-1, -3] = np.nan
        outputs = [(x * 30).logcumsumexp(dim), (x / 100 + 1).cumprod(dim), x.cumsum(dim)]
        gradients = [fw.autograd.grad(y, x, x.detach())[0] for y in outputs]
        return *outputs, *gradients, *ties.cummax(dim), *ties.cummin(dim)

    for got, want in zip(results(novatorch, device), results(torch, "cpu"), strict=True):
        assert_allclose(array(got), array(want), 1e-7, 1e-8)


def test_scan_gradients_where_the_result_has_lost_terms(device):
    x = novatorch.full((4,), novatorch.finfo().min, device=device, requires_grad=True)
    assert novatorch.autograd.grad(x.logcumsumexp(0)[-1], x)[0].tolist() == [0.25] * 4
    x = novatorch.tensor([2.0**-100, 2.0**-100, 1], device=device, requires_grad=True)
    assert novatorch.autograd.grad(x.cumprod(0)[-1], x)[0].tolist() == [2.0**-100] * 2 + [0]
    x = novatorch.tensor([2.0, 0, 3, 0], dtype=novatorch.float64, device=device, requires_grad=True)
    assert novatorch.autograd.gradgradcheck(lambda x: x.cumprod(0), x)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, np.inf])
def test_distances_over_several_tiles(p, device, torch):
    values = np.random.default_rng(0).standard_normal((2, 70, 19))
    values[0, 1] = values[0, 0]

    def results(fw, device):
        x = fw.tensor(values, device=device, requires_grad=True)
        outputs = [fw.cdist(x, x[0, :5], p, "donot_use_mm_for_euclid_dist"), fw.pdist(x[0], p)]
        return *outputs, *(fw.autograd.grad(y, x, y.detach().cos())[0] for y in outputs)

    for got, want in zip(results(novatorch, device), results(torch, "cpu"), strict=True):
        assert_allclose(array(got), array(want), 1e-9, 1e-9)


@pytest.mark.parametrize("p", [1.5, 2])
def test_distances_have_second_derivatives(p):
    x = novatorch.tensor(np.random.default_rng(0).standard_normal((4, 3)), requires_grad=True)
    assert novatorch.autograd.gradgradcheck(lambda x: F.pdist(x, p), x)
    assert novatorch.autograd.gradgradcheck(lambda x: novatorch.cdist(x[:1], x[1:], p), x)


FRUGAL = {
    "topk": lambda x: x.view(2, -1).topk(3),
    "median": lambda x: x.median(),
    "cummax": lambda x: x.flatten().cummax(0),
    "logcumsumexp": lambda x: x.flatten().logcumsumexp(0),
    "bucketize": lambda x: novatorch.bucketize(x, x[0]),
    "cdist": lambda x: novatorch.cdist(x, x, 1),
    "pdist": novatorch.pdist,
    "bag": lambda x: F.embedding_bag(
        x[0].long(), x, novatorch.zeros(100, device=x.device).long(), mode="max"
    ),
}


@pytest.mark.parametrize("name", FRUGAL)
def test_memory_is_a_small_multiple_of_the_input(name, gpu):
    x = novatorch.zeros(256, 256, device=gpu)
    novatorch.cuda.reset_peak_memory_stats()
    before = novatorch.cuda.memory_allocated()
    FRUGAL[name](x)
    assert novatorch.cuda.max_memory_allocated() - before < 5 * x.nbytes
