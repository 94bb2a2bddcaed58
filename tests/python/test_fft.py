"""Fourier transforms of the lengths that take one pass, several, or a convolution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch
from twins import array

SHAPES = [
    (3, 4096, 1),
    (11, 420, 1),
    (300, 6, 1),
    (2, 8, 37),
    (1, 3 * 2048, 1),
    (1, 2048, 3),
    (2, 1, 1),
    (2, 67, 2),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype,noise", [("float32", 3e-6), ("float64", 1e-14)])
def test_transforms_agree_with_numpy(shape, dtype, noise, device):
    values = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    x, length = novatorch.tensor(values, device=device), shape[1]
    spectrum = novatorch.fft.rfft(x, dim=1)
    for got, want in [
        (spectrum, np.fft.rfft(values.astype(float), axis=1)),
        (novatorch.fft.irfft(spectrum, length, 1), values),
        (novatorch.fft.ifft(spectrum, length, 1), np.fft.ifft(array(spectrum), length, 1)),
    ]:
        assert got.real.dtype == x.dtype
        assert_allclose(array(got), want, 0, noise * np.abs(want).max())


def test_nan_stays_in_its_line_and_an_empty_batch_runs(device):
    x = novatorch.ones(8, 5, device=device).T
    x[3, 2] = np.nan
    assert novatorch.fft.fft(x).isnan().all(1).tolist() == [False] * 3 + [True, False]
    assert novatorch.fft.fft(x[:0]).shape == (0, 8)
