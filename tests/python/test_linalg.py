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


# One thread, a warp or a block has each matrix of a batch, and a library takes the lone large ones.
@pytest.mark.parametrize("shape", [(70, 3), (3, 12), (2, 33), (70,), (270,)], ids=str)
@pytest.mark.parametrize("dtype,noise", [("float64", 1e-12), ("float32", 2e-4)])
@pytest.mark.filterwarnings("ignore:.*cuSOLVER")
def test_each_factorisation_at_each_size(shape, dtype, noise, device):
    *batch, size = shape
    tall = np.random.default_rng(1).standard_normal((*batch, size + 9, size)).astype(dtype)
    tall = (tall / size**0.5 + 3 * np.eye(size + 9, size)[:, ::-1]).astype(dtype)
    wide = tall.swapaxes(-2, -1)
    square, gram, sides = tall[..., :size, :], wide @ tall, wide[..., :5]
    a, g, t, b = (novatorch.tensor(x, device=device) for x in (square, gram, tall, sides))
    values, vectors = linalg.eigh(g.tril())
    q, r = linalg.qr(t, "complete")
    u, s, vh = linalg.svd(t, full_matrices=False)
    first = (0,) * len(batch)
    for got, want in [
        (linalg.solve(a, b), np.linalg.solve(square, sides)),
        (linalg.solve(a[first], b), np.linalg.solve(square[first], sides)),
        (linalg.solve_triangular(g, b, upper=True), np.linalg.solve(np.triu(gram), sides)),
        (novatorch.stack(linalg.slogdet(a)), np.linalg.slogdet(square)),
        (linalg.cholesky(g.tril()), np.linalg.cholesky(gram)),
        (vectors * values[..., None, :] @ vectors.mT, gram),
        (linalg.eigvalsh(g.triu(), "U"), np.linalg.eigvalsh(gram)),
        (linalg.svdvals(t.mT), np.linalg.svd(tall, compute_uv=False)),
        (u * s[..., None, :] @ vh, tall),
        (linalg.svd(a).S, np.linalg.svd(square, compute_uv=False)),
        (q @ r.triu(), tall),
        (q @ q.mT - novatorch.eye(size + 9, device=device), 0),
    ]:
        np.testing.assert_allclose(got.cpu().numpy(), want, 10 * noise, 10 * noise)
    for factor, matrix in (linalg.inv, a * (a[..., :1, :] > 1)), (linalg.cholesky, g * np.nan):
        with pytest.raises(RuntimeError, match=r"singular|positive-definite"):
            factor(matrix)


def test_factorisations_are_recorded_and_keep_their_precision_under_autocast(device):
    x = novatorch.tensor(RANDOM[:12, :6], dtype=novatorch.float32, device=device)

    def solved(x):
        q, r = linalg.qr(x.T * 2)
        return linalg.solve(q + 1, r) + linalg.pinv(x + 1)

    want = solved(x)
    with novatorch.autocast(device, novatorch.bfloat16):
        novatorch.testing.assert_close(solved(x), want)
    for _ in range(3):
        novatorch.testing.assert_close(novatorch.compile(solved)(x), want)


def test_einsum_and_multi_dot_contract_the_small_way():
    thin = novatorch.ones(200_000, 1)  # from the left, the first result would take 160 GB
    assert novatorch.einsum("id,jd,je->ie", thin, thin, thin)[0] == len(thin)
    assert linalg.multi_dot([thin, thin.T, thin])[0] == len(thin)


def test_svd_refuses_what_is_not_finite():
    with pytest.raises(RuntimeError, match="NaN"):
        linalg.svd(novatorch.tensor([[1.0, np.nan], [0, 1]]))


def minors_with_signs(a):
    without = [np.delete(np.arange(len(a)), i) for i in range(len(a))]
    minors = np.array([[np.linalg.det(a[np.ix_(i, j)]) for j in without] for i in without])
    return minors * (-1.0) ** np.indices(a.shape).sum(0)


SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 5]])


def test_det_has_a_gradient_at_singular_matrices(device):
    batch = np.stack([SINGULAR, SINGULAR[::-1], np.ones((3, 3)), np.zeros((3, 3)), RANDOM[:3, :3]])
    a = novatorch.tensor(batch, device=device, requires_grad=True)
    (3 * linalg.det(a)).sum().backward()
    want = [3 * minors_with_signs(matrix) for matrix in batch]
    np.testing.assert_allclose(a.grad.cpu().numpy(), want, 0, 1e-12)


def test_det_has_second_derivatives():
    a = novatorch.tensor(RANDOM[:2, :2], requires_grad=True)
    (gradient,) = novatorch.autograd.grad(linalg.det(a), a, create_graph=True)
    (second,) = novatorch.autograd.grad(gradient[0, 0] + 2 * gradient[0, 1], a)
    np.testing.assert_allclose(second.numpy(), [[0, 0], [-2, 1]], 0, 1e-12)


@pytest.mark.parametrize("matrix", [SINGULAR, np.ones((3, 3))])
def test_det_refuses_second_derivatives_at_singular_matrices(matrix):
    a = novatorch.tensor(matrix, requires_grad=True)
    (gradient,) = novatorch.autograd.grad(linalg.det(a), a, create_graph=True)
    np.testing.assert_allclose(gradient.detach().numpy(), minors_with_signs(matrix), 0, 1e-12)
    with pytest.raises(RuntimeError, match=r"det: .* singular"):
        novatorch.autograd.grad(gradient[0, 1], a)


def test_a_singular_matrix_spoils_only_its_own_gradient_of_slogdet(device):
    regular = RANDOM[:3, :3]
    a = novatorch.tensor(np.stack([SINGULAR, regular]), device=device, requires_grad=True)
    linalg.slogdet(a).logabsdet.sum().backward()
    assert not a.grad[0].isfinite().all()
    np.testing.assert_allclose(a.grad[1].cpu().numpy(), np.linalg.inv(regular).T, 1e-12)


@pytest.mark.parametrize("shape", [(2, 30, 12), (12, 30)])
def test_a_low_rank_matrix_is_recovered(device, shape):
    left, right = novatorch.randn(*shape[:-1], 3), novatorch.randn(3, shape[-1])
    matrix = (left @ right).to(device, novatorch.float64) + 1
    for (u, s, v), expected in (
        (novatorch.svd_lowrank(matrix, 5), matrix),
        (novatorch.pca_lowrank(matrix, 4), matrix - matrix.mean(-2, keepdim=True)),
    ):
        novatorch.testing.assert_close(u * s[..., None, :] @ v.mT, expected, atol=1e-4, rtol=0)
        novatorch.testing.assert_close(s[..., :3], novatorch.linalg.svdvals(expected)[..., :3])


def test_nan_among_zeros_is_not_a_singular_matrix(device):
    a = novatorch.tensor([2, np.nan, 2], device=device).diag()
    for result in linalg.inv(a), linalg.solve(a, a[0]), linalg.det(a):
        assert result.isnan().any()
