"""Factorisations of the matrices that are hard for them. The parity table has the ordinary ones."""

import numpy as np
import pytest

import novatorch
from novatorch import linalg

RANDOM = np.random.default_rng(0).standard_normal((40, 33))
HARD = {
    "random": RANDOM,
    "zero": np.zeros((4, 3)),
    "rank-two": RANDOM[:, :2] @ RANDOM[:2],
    "ones": np.ones((9, 9)),
    "shift": np.eye(7, k=1),
    "zero-on-the-diagonal": np.eye(6, k=1) + np.diag([1.0, 2, 0, 3, 4, 0]),
    "repeated": np.linalg.qr(RANDOM)[0],
    "graded": RANDOM * 10.0 ** -np.arange(33),
    "hilbert": 1 / (np.arange(20.0)[:, None] + np.arange(20) + 1),
    "huge": RANDOM.T * 1e300,
    "tiny": RANDOM * 1e-300,
}


@pytest.mark.parametrize("name", HARD)
def test_svd(name):
    a, rank = HARD[name], min(HARD[name].shape)
    u, s, vh = (part.numpy() for part in linalg.svd(novatorch.tensor(a)))
    noise = 1e-13 * s[0]
    np.testing.assert_allclose(s, np.linalg.svd(a, compute_uv=False), 0, noise)
    np.testing.assert_allclose(u[:, :rank] * s @ vh[:rank], a, 0, noise)
    for vectors in u, vh:
        np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), 0, 1e-13)


def test_svd_refuses_what_is_not_finite():
    with pytest.raises(RuntimeError, match="NaN"):
        linalg.svd(novatorch.tensor([[1.0, np.nan], [0, 1]]))
