"""`compile` runs a model with the default layout channels-last inside, with the same results."""

import math

import pytest
from numpy.testing import assert_allclose

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F
from plans import forced, is_emulated, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")
SHAPE = 2, 8, 6, 10


def residual(layers, x):
    return F.relu_(layers.batch(layers.conv(x)).add_(x))


def skip_connection(layers, x):
    coarse = F.interpolate(layers.conv(F.avg_pool2d(x, 2)), scale_factor=2)
    return F.silu(layers.group(layers.wide(nt.cat([coarse, x], 1))))


def excite(layers, x):
    return x * layers.conv(x.mean((2, 3), keepdim=True)).sigmoid()


def tokens(layers, x):
    rows = F.layer_norm(x.flatten(2).transpose(1, 2), x.shape[1:2])
    return x + rows.transpose(1, 2).reshape(x.shape)


def shuffle(layers, x):
    return x.reshape(2, 2, 4, 6, 10).transpose(1, 2).reshape(x.shape).tanh()


def edit_in_place(layers, x):
    y = layers.conv(x).contiguous()
    before = y * 2
    y[:, 1:3, 2:] = x[:, :2, :-2]
    return y + before


# These leave no transposing copy between two convolutions.
CLOSED = [
    residual,
    skip_connection,
    excite,
    tokens,
    lambda layers, x: F.max_pool2d(x, 3, 1, 1),
    lambda layers, x: F.instance_norm(nt.cat(x.chunk(2, 1)[::-1], 1)),
    lambda layers, x: F.pad(x, (1, 1, 1, 1))[..., :6, 2:] + 1,
]
OTHERS = [
    shuffle,
    lambda layers, x: x[:, :4].repeat(1, 2, 1, 1),
    edit_in_place,
    lambda layers, x: x.flatten(1).cumsum(1).sin().view(x.shape) + x,
    lambda layers, x: F.max_pool2d(x[0], 3, 1, 1) + x,
    lambda layers, x: F.dropout(x.relu(), 0.2).softmax(1),
    lambda layers, x: nt.cat([x[..., 3:], x[..., :3].exp()], 3).clamp(max=3),
    lambda layers, x: layers.line(x.flatten(2)).view(x.shape),
]


def outcome(blocks, device, wrap):
    nt.manual_seed(0)
    layers = nn.Module()
    layers.conv, layers.wide = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(16, 8, 1)
    layers.batch, layers.group = nn.BatchNorm2d(8), nn.GroupNorm(2, 8)
    layers.line = nn.Sequential(nn.Conv1d(8, 8, 1), nn.BatchNorm1d(8), nn.MaxPool1d(3, 1, 1))
    layers.to(device)

    def model(x):
        x = layers.conv(x)
        for block in blocks:
            x = block(layers, x)
        return layers.conv(x)

    x = nt.randn(SHAPE).to(device).requires_grad_()
    y = wrap(model)(x)
    y.sin().sum().backward()
    gradients = [p.grad for p in (x, *layers.parameters()) if p.grad is not None]
    return [y, *gradients, *layers.buffers()]


def assert_compiles_alike(blocks, device):
    nt.compiler.reset()
    want = outcome(blocks, device, lambda model: model)
    for ours, eager in zip(outcome(blocks, device, nt.compile), want, strict=True):
        assert ours.stride() == eager.stride()
        ours, eager = (x.detach().cpu().numpy() for x in (ours, eager))
        assert_allclose(ours, eager, 1e-3, 1e-3 * max(1, abs(eager).max()))


def count_channels_first_images():
    """Of those that steps write and are of the model's size. A channels-last one has the channels,
    or part of them, innermost."""
    written = [out for step in steps() for out in step.get("epilogue", step)["outputs"]]
    large = [out for out in written if math.prod(out["shape"]) >= math.prod(SHAPE)]
    return sum(out["strides"][-1] == 1 and out["shape"][-1] in (10, 60) for out in large)


@pytest.mark.parametrize("block", CLOSED)
def test_only_what_the_program_sees_is_channels_first(block):
    assert_compiles_alike([block], "cpu")
    once = count_channels_first_images()
    assert_compiles_alike([block] * 3, "cpu")
    assert 0 < count_channels_first_images() == once <= 4


def test_any_sequence_of_blocks(device, monkeypatch):
    monkeypatch.setattr(nt.backends.cudnn, "allow_tf32", False)
    blocks = CLOSED + OTHERS
    for seed in range(1 if is_emulated(device) else 8 if device == "cuda" else 100):
        nt.manual_seed(seed)
        assert_compiles_alike([blocks[i] for i in nt.randint(len(blocks), (4,)).tolist()], device)
