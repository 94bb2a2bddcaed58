"""Attention and cross-entropy where scores are far from zero, against float64 in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch
import novatorch.nn.functional as F

TOLERANCES = {novatorch.float32: 2e-5, novatorch.float16: 4e-3, novatorch.bfloat16: 3e-2}
LOWEST = float(np.finfo(np.float32).min)


def exact(x):
    return x.detach().cpu().double().numpy()


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def integers(shape):
    """Four arrays whose dot products float32 holds exactly."""
    return np.random.default_rng(0).integers(-1, 2, (4, *shape)).astype(np.float32)


def check_attention(arrays, dtype, device, mask=None, causal=False, skipped_columns=0):
    q, k, v, do = arrays.astype(np.float64)
    scores = q @ k.swapaxes(-1, -2) / 8 + (0 if mask is None else exact(mask))
    weights = softmax(np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if causal else scores)
    dweights = do @ v.swapaxes(-1, -2)
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) / 8
    wanted = weights @ v, dscores @ k, dscores.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ do

    *inputs, gradient = (
        novatorch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in arrays
    )
    out = F.scaled_dot_product_attention(*inputs, mask, is_causal=causal, scale=1 / 8)
    results = out, *novatorch.autograd.grad(out, inputs, gradient)
    for name, got, want in zip(["o", "dq", "dk", "dv"], results, wanted, strict=True):
        got, want = exact(got)[..., skipped_columns:], want[..., skipped_columns:]
        error = TOLERANCES[dtype] * max(np.abs(want).max(), 1)
        assert_allclose(got, want, rtol=0, atol=error, err_msg=name)


@pytest.mark.parametrize("low", [-(2.0**20), LOWEST])
@pytest.mark.parametrize("dtype", [novatorch.float32, novatorch.bfloat16], ids=str)
def test_attention_under_a_finite_mask_of_whole_rows(device, dtype, low):
    """The mask is float32 whatever the dtype, as under autocast."""
    mask = novatorch.zeros(70, 70, device=device)
    mask[:, :5] = mask[:7] = mask[66] = low
    check_attention(integers((1, 2, 70, 64)), dtype, device, mask)


@pytest.mark.parametrize("size", [2.0**11, -(2.0**11), 2.0**15])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_attention_with_a_large_part_common_to_all_scores(device, dtype, size):
    arrays = integers((1, 2, 200, 64))
    q, k = arrays[:2]
    if size > 2**11:  # a float has no room for anything beside the common part
        q[:] = 0
        q[..., 1:8], k[..., 1:8] = size, size
    q[..., ::3, 0], k[..., 0] = size, abs(size)
    check_attention(arrays, dtype, device, causal=True, skipped_columns=8)


@pytest.mark.parametrize("length", [200, 1400])
def test_wide_heads_with_a_large_part_common_to_all_scores(gpu, length):
    arrays = integers((1, 1, length, 128))
    arrays[0, ..., ::150, 0] = arrays[1, ..., 0] = 2.0**11
    check_attention(arrays, novatorch.bfloat16, gpu, skipped_columns=1)


@pytest.mark.parametrize("offset", [-1e7, 1e5, LOWEST])
@pytest.mark.parametrize("smoothing", [0, 0.25])
@pytest.mark.parametrize("compiled", [False, True])
def test_cross_entropy_of_logits_far_from_zero(device, offset, smoothing, compiled):
    values = integers((300,)) * 3 + np.float32(offset)
    logits = novatorch.tensor(values, device=device, requires_grad=True)
    function = novatorch.compile(F.cross_entropy) if compiled else F.cross_entropy
    targets = novatorch.arange(4, device=device)
    loss = function(logits, targets, reduction="sum", label_smoothing=smoothing)
    loss.backward()
    weights = softmax(values.astype(np.float64))
    shares = np.eye(4, 300) * (1 - smoothing) + smoothing / 300
    assert_allclose(loss.item(), -(shares * np.log(weights)).sum(), rtol=1e-5)
    assert_allclose(exact(logits.grad), weights - shares, atol=1e-6)


def test_a_masked_class_with_no_share_of_the_target_adds_nothing(device):
    logits = novatorch.tensor([[0, -np.inf, 0]], device=device, requires_grad=True)
    loss = F.cross_entropy(logits, novatorch.tensor([[0.25, 0, 0.75]], device=device))
    loss.backward()
    assert_allclose(loss.item(), np.log(2), rtol=1e-6)
    assert_allclose(exact(logits.grad), [[0.25, 0, -0.25]], atol=1e-6)


@pytest.mark.parametrize("offset", [-1e7, LOWEST])
def test_gradients_of_logsumexp_and_log_softmax_far_from_zero(device, offset):
    values = integers((9,)) + np.float32(offset)
    x = novatorch.tensor(values, device=device, requires_grad=True)
    weights = softmax(values.astype(np.float64))
    assert_allclose(exact(*novatorch.autograd.grad(x.logsumexp(1).sum(), x)), weights, atol=1e-6)
    (gradient,) = novatorch.autograd.grad(x.log_softmax(1).sum(), x)
    assert_allclose(exact(gradient), 1 - 9 * weights, atol=1e-5)
