"""Programs that are drawn at random give the same results compiled as eagerly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import novatorch as nt
from novatorch.nn import functional as F
from plans import forced, is_emulated, names, steps  # noqa: F401

SIDE = 8


def vector(x):
    return x[0].float()


def image(x):
    return x.float().reshape(2, 4, 2, 4)


def attend(a, b):
    q, k, v = nt.cat([a, b, a * b], 1).float().view(1, 1, SIDE, 3 * SIDE).chunk(3, 3)
    return F.scaled_dot_product_attention(q, k, v)[0, 0]


def attend_by_hand(a, b):
    q, k = (
        x.float().view(1, 1, SIDE, SIDE) if x.is_contiguous() else x[None].float() for x in (a, b)
    )
    scores = q @ k.mT / 8 + b.detach()[0]
    return (scores.softmax(-1) @ (q * k).tanh()).view(SIDE, SIDE)


def classify(a, b):
    logits = a.bfloat16() @ b.bfloat16()[:, :7] / 8 if a.dtype == b.dtype else a.bfloat16()
    return b * F.cross_entropy(logits.float(), nt.arange(SIDE, device=a.device) % 7) / 4


def project(a, b):
    labels = nt.arange(SIDE, device=a.device) % 7
    return a + F.cross_entropy(a.float().tanh() @ b.float().tanh()[:, :7], labels) / 4


def pass_messages(a, b):
    source, target = (nt.arange(2 * SIDE, device=a.device) * step % SIDE for step in (3, 5))
    messages = a.float()[source - 2] * b.float().reshape(-1, 4)[:, :1].sigmoid()
    return b.float().index_add(0, target, messages + b.index_select(0, source)) / 4


def far_apart(a, b):
    h = F.silu(a.float()) * b
    for _ in range(20):
        h = h.roll(1, 0)
    return h


SIMPLE = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: nt.where(a > b, a, 0.5),
    lambda a, b: a.t(),
    lambda a, b: a.reshape(2, -1).sigmoid().reshape(SIDE, SIDE),
    lambda a, b: a.float() if a.dtype == nt.bfloat16 else a.bfloat16(),
    lambda a, b: (a.float() @ b.float()) / 8,
    lambda a, b: a - b.sum(0, keepdim=True) / 4,
    lambda a, b: a - b.mean(1, keepdim=True),
    lambda a, b: nt.cat([a[:, :2], b[:, 2:]], 1),
    lambda a, b: nt.cat([-b[:, 4:], a[:, :4]], 1) * 0.5,
    lambda a, b: F.layer_norm(a.float() + b, (SIDE,), eps=0.1),
    lambda a, b: F.dropout(a, 0.3),
    lambda a, b: a.clone().add_(b).neg_(),
    lambda a, b: a.clone().index_add_(0, nt.tensor([1, 4]).to(a.device), b[:2].to(a.dtype)),
]
FUSED = [
    lambda a, b: (a.bfloat16() @ b.bfloat16() + a + b.bfloat16() @ b.bfloat16()) / 16,
    lambda a, b: F.gelu(F.layer_norm(a.float(), (SIDE,), vector(b), vector(a), 0.1)),
    lambda a, b: F.rms_norm(a.float() * b, (SIDE,), vector(b), 0.1) + a,
    lambda a, b: F.silu(F.group_norm(image(a), 2, *vector(b).chunk(2), 0.1)).reshape(SIDE, SIDE),
    lambda a, b: (
        (F.batch_norm(image(a), None, None, training=True, eps=0.1) + image(b))
        .tanh()
        .reshape(SIDE, SIDE)
    ),
    lambda a, b: (
        F.conv2d(image(a), image(b).reshape(4, 4, 2, 2)[..., :1, :1] / 4)
        .sigmoid()
        .reshape(SIDE, SIDE)
    ),
    lambda a, b: F.linear(a.float(), b.float() / 8, vector(a)).sin(),
    lambda a, b: a * (a * b).float().logsumexp(0).cos(),
    lambda a, b: a + b.bfloat16().sum(0, dtype=nt.float32) / 8,
    lambda a, b: (a.bfloat16().cumsum(0) + b.bfloat16().cumsum(1)) / 8,
    lambda a, b: F.dropout((a / 2).masked_fill(b[0] > 9, -9).softmax(1), 0.2) * b,
    lambda a, b: (a.float() * b).log_softmax(1).exp() * b,
    attend,
    attend_by_hand,
    classify,
    project,
    pass_messages,
    far_apart,
]
EDITS = [
    lambda a, b: a.copy_(b),
    lambda a, b: a[1:].add_(b[:-1]),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a[:, 2].zero_(),
]


def random_program(seed, choices):
    """Runs ops drawn from the seed on a pool of tensors, many of which share memory."""
    rng = np.random.default_rng(seed)

    def pick(items):
        return items[rng.integers(len(items))]

    def program(leaves, scratch):
        pool = list(leaves)
        for _ in range(14):
            a, b, c, kind = pick(pool[-3:]), pick(pool), pick(scratch), rng.integers(6)
            if kind == 0:
                pick(EDITS)(c, pick([0, 1]) * a.detach() + scratch[0])
            elif kind == 1:
                scratch.append(c.t() if rng.integers(2) else a.detach() * 2)
                pool.append(c + b)
            else:
                pool.append(pick(choices)(a, b))
        return [pool[-1], pick(pool), scratch.pop()]

    return program


def outcome(program, device):
    nt.manual_seed(0)
    leaves = [nt.randn(SIDE, SIDE).to(device).requires_grad_() for _ in range(2)]
    state = nt.randn(SIDE, SIDE).to(device)
    results = program(leaves, [state])
    (results[0].float().sum() + sum(leaves).sum()).backward()
    tensors = (*results, state, *(leaf.grad for leaf in leaves))
    return [x.detach().double().cpu().numpy() for x in tensors]


def pairs(seed, choices, device):
    nt.compiler.reset()
    want = outcome(random_program(seed, choices), device)
    return zip(outcome(nt.compile(random_program(seed, choices)), device), want, strict=True)


def assert_close(ours, eager, seed):
    """A fused kernel may round a sum otherwise, which moves a bfloat16 value by a step."""
    assert_allclose(ours, eager, 2e-2, 2e-2 * max(1, np.abs(eager).max()), err_msg=f"seed {seed}")


def test_with_the_rewrites_that_the_device_chooses(device):
    for seed in range(3 if is_emulated(device) else 25 if device == "cuda" else 400):
        for ours, eager in pairs(seed, SIMPLE, device):
            if device == "cpu":
                assert_array_equal(ours, eager, f"seed {seed}")
            else:
                assert_close(ours, eager, seed)


def kinds_of_fusion():
    for step in steps():
        yield step["op"]
        yield from (f"{step['op']} {stage}" for stage in ("prologue", "epilogue") if stage in step)
        if step["op"].endswith("backward"):
            yield from (f"{step['op']} {name}" for name in names(step["inputs"] + step["outputs"]))


@pytest.mark.usefixtures("forced")
def test_with_every_rewrite_forced(device):
    seen = set()
    for seed in range(2 if is_emulated(device) else 25 if device == "cuda" else 300):
        for ours, eager in pairs(seed, SIMPLE + FUSED, device):
            assert_close(ours, eager, seed)
        seen.update(kinds_of_fusion())
    staged = "matmul", "reduce", "norm", "norm_backward", "channel_norm", "channel_norm_backward"
    staged += "softmax", "softmax_backward"
    wanted = {f"{op} {stage}" for op in staged for stage in ("prologue", "epilogue")}
    wanted |= {"row_reduction", "matmul_sum", "linear_cross_entropy", "foreach_update"}
    wanted |= {"cross_entropy_backward loss", "norm_backward bias", "channel_norm_backward bias"}
    if device == "cpu":
        assert wanted - seen == set()
