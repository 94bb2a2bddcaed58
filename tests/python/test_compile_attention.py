"""Attention that a program writes out runs on the fused kernels, where that changes no result."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, ops  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")
BATCH, HEADS, QUERIES, KEYS, DEPTH = 2, 3, 5, 7, 8
FUSED = "scaled_dot_product_attention"


def future(like):
    return nt.ones(like.shape[-2:], dtype=nt.bool, device=like.device).triu(1)


def padding(like):
    lengths = nt.tensor([KEYS, 4]).to(like.device).view(BATCH, 1, 1, 1)
    return nt.arange(KEYS, device=like.device) >= lengths


def ramp(like):
    return nt.arange(HEADS * KEYS, device=like.device).view(HEADS, 1, KEYS).sin()


def with_scores(f):
    return lambda q, k, v: f(q @ k.transpose(-1, -2)).softmax(-1).to(v.dtype) @ v


def with_weights(f):
    return lambda q, k, v: f((q @ k.transpose(-1, -2)).softmax(-1)) @ v


def by_einsum(q, k, v):
    weights = nt.einsum("bhid,bhjd->bhij", q * 0.3, k).softmax(-1)
    return nt.einsum("bhij,bhjd->bhid", weights, v)


def by_bmm(q, k, v):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    scores = nt.bmm(q, k.mT).view(BATCH, HEADS, QUERIES, KEYS) + ramp(q)
    return nt.bmm(scores.view(-1, QUERIES, KEYS).softmax(-1).to(v.dtype), v)


def in_windows(q, k, v):
    """A learned bias for each head, and a mask for each window of a sample."""
    q, k, v = (nt.cat([x, x.sin()]) for x in (q, k, v))
    scores = (q @ k.mT + v[0, :, None, :, 0]).view(2, BATCH, HEADS, QUERIES, KEYS) - padding(q) * 9
    return scores.view(-1, HEADS, QUERIES, KEYS).softmax(-1).to(v.dtype) @ v


def hooked(scores):
    if scores.requires_grad:
        scores.register_hook(lambda gradient: gradient * 3)
    return scores * 0.5


class OtherScale(nt.autograd.Function):
    forward = staticmethod(lambda context, scores: scores * 0.5)
    backward = staticmethod(lambda context, gradient: gradient * 0.25)


def overwriting_the_mask(q, k, v):
    mask = ramp(q)
    scores = q @ k.mT + mask
    mask[0].mul_(2)
    return scores.softmax(-1).to(v.dtype) @ v + mask.sum()


FUSES = {
    "plain": with_scores(lambda s: s),
    "scaled": with_scores(lambda s: 0.5 * s / math.sqrt(DEPTH)),
    "scaled by a tensor": with_scores(lambda s: s * s.new_full((), -0.4)),
    "causal": with_scores(lambda s: (s * 0.3).masked_fill(future(s), -math.inf)),
    "in place": with_scores(lambda s: s.masked_fill_(padding(s), -math.inf).div_(3)),
    "two masks": with_scores(
        lambda s: nt.where(~future(s), s, -math.inf).masked_fill(padding(s), -math.inf)
    ),
    "added": with_scores(lambda s: ramp(s) + s.float() * 0.3 - padding(s) * 1e9),
    "added in place": with_scores(lambda s: s.add_(ramp(s)) / 2),
    "shared keys": lambda q, k, v: with_scores(lambda s: s / 2)(q, k[:, :1], v[:, :1]),
    "frozen keys": lambda q, k, v: with_scores(lambda s: s / 2)(q, k.detach(), v.detach()),
    "one input": lambda q, k, v: with_scores(lambda s: s / 4)(k, k, k),
    "transposed": lambda q, k, v: (v.mT @ (q @ k.mT).softmax(-1).mT).mT,
    "five dimensions": lambda q, k, v: with_scores(lambda s: s / 2)(q[None], k[None], v[None]),
    "einsum": by_einsum,
    "bmm": by_bmm,
    "a learned bias": lambda q, k, v: (q @ k.mT + v[0, 0, :, 0]).softmax(-1) @ v,
    "a scaled learned bias": lambda q, k, v: ((q @ k.mT - v[0, 0, :, 0]) / 3).softmax(-1) @ v,
    "windows": in_windows,
}
STAYS = {
    "a finite fill": with_scores(lambda s: s.masked_fill(future(s), 0.0)),
    "a scale for each head": with_scores(lambda s: s * ramp(s)[..., :1]),
    "a reciprocal": with_scores(lambda s: s.new_ones(()) / (s * s + 1)),
    "negated": with_scores(lambda s: ramp(s) - s),
    "added and filled": with_scores(lambda s: (s + ramp(s)).masked_fill(future(s), -math.inf)),
    "a soft cap": with_scores(lambda s: s.tanh()),
    "transposed scores": lambda q, k, v: (k @ q.mT).mT.softmax(-1) @ v,
    "other rows": with_scores(lambda s: s.view(BATCH, HEADS, KEYS, QUERIES).softmax(-1).view_as(s)),
    "a log": lambda q, k, v: (q @ k.mT).log_softmax(-1) @ v / 16,
    "dropout": with_weights(lambda w: F.dropout(w, 0.3)),
    "weights read twice": lambda q, k, v: (w := (q @ k.mT).softmax(-1)) @ v + w[..., :1],
    "narrow values": lambda q, k, v: (q @ k.mT).softmax(-1) @ v[..., :4],
    "an overwritten mask": overwriting_the_mask,
}
STAYS_IN_TRAINING = {
    "a hook": with_scores(hooked),
    "another gradient": with_scores(OtherScale.apply),
    "a learned scale": lambda q, k, v: (q @ k.mT * v[0, 0, 0, 0]).softmax(-1) @ v,
    "a hook below a bias": with_scores(lambda s: hooked(s) + ramp(s)),
}


def results(attend, device, dtype, trains, wrap):
    rng = np.random.default_rng(0)
    x, memory = (
        nt.tensor(rng.normal(size=(BATCH, length, parts, HEADS, DEPTH)))
        .to(device, dtype)
        .requires_grad_(trains)
        for length, parts in ((QUERIES, 1), (KEYS, 2))
    )

    def model():
        (q,), (k, v) = (each.tanh().permute(2, 0, 3, 1, 4) for each in (x, memory))
        return attend(q, k, v).transpose(-2, -3).contiguous()

    nt.manual_seed(0)
    y = wrap(model)()
    if trains:
        y.sin().sum().backward()
    return [t.detach().float().cpu().numpy() for t in (y, x.grad, memory.grad) if t is not None]


def check(attend, device, dtype, trains):
    expected = results(attend, device, dtype, trains, lambda model: model)
    tolerance = 2e-5 if dtype == nt.float32 else 4e-2
    for got, want in zip(results(attend, device, dtype, trains, nt.compile), expected, strict=True):
        assert_allclose(got, want, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", FUSES)
@pytest.mark.parametrize(
    "dtype, trains", [(nt.float32, False), (nt.float32, True), (nt.bfloat16, True)]
)
def test_attention_is_fused(name, dtype, trains, device):
    check(FUSES[name], device, dtype, trains)
    made = ops()
    assert (made[FUSED], made[FUSED + "_backward"]) == (1, trains)
    assert not made["matmul"] + made["softmax"] + made["softmax_backward"]


@pytest.mark.parametrize("name", STAYS | STAYS_IN_TRAINING)
@pytest.mark.parametrize("trains", [False, True])
def test_what_only_looks_like_attention_keeps_its_results(name, trains, device):
    check((STAYS | STAYS_IN_TRAINING)[name], device, nt.float32, trains)
    assert ops()[FUSED] == (name not in STAYS and not trains)


def test_a_plan_for_a_mask_does_not_serve_another_fill(device):
    for fill in -math.inf, 0.5, -math.inf:
        attend = with_scores(lambda s, fill=fill: s.masked_fill(future(s), fill))
        check(attend, device, nt.float32, True)


def test_a_filled_score_may_be_nan(device):
    def attend(q, k, v):
        spoiled = k.masked_fill(padding(k).mT, math.nan)
        return with_scores(lambda s: s.masked_fill(padding(s), -math.inf))(q, spoiled, v)

    check(attend, device, nt.float32, False)
    assert ops()[FUSED] == 1


def test_weights_that_the_program_holds_are_stored(device):
    q = nt.randn(BATCH, KEYS, DEPTH, device=device)
    y, weights = nt.compile(lambda: ((w := (q @ q.mT).softmax(-1)) @ q, w))()
    nt.testing.assert_close(weights, (q @ q.mT).softmax(-1))
    nt.testing.assert_close(y, weights @ q)
