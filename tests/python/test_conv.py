"""Convolution layers, layouts and errors. parity/conv.py has the values of the functions."""

import numpy as np
import pytest

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F

LAYERS = [
    ("Conv1d", (4, 6, 4), {"padding": "same", "padding_mode": "circular"}),
    ("Conv2d", (4, 6, (3, 2)), {"padding": (2, 1), "padding_mode": "reflect", "stride": 2}),
    ("Conv2d", (4, 6, 2), {"padding": "same", "padding_mode": "replicate", "dilation": 3}),
    ("Conv2d", (4, 6, 3), {"groups": 2, "bias": False, "padding": "valid"}),
    ("Conv3d", (4, 2, 3), {"padding": 1}),
    ("ConvTranspose1d", (4, 6, 3), {"stride": 2, "output_padding": 1, "groups": 2}),
    ("ConvTranspose2d", (4, 3, 4, 2, 1), {}),
    ("ConvTranspose3d", (4, 3, 2), {"dilation": 2}),
]


@pytest.mark.parametrize(("name", "sizes", "options"), LAYERS)
def test_a_layer_is_pytorchs(torch, name, sizes, options):
    ours, theirs = (getattr(fw.nn, name)(*sizes, **options) for fw in (nt, torch))
    assert repr(ours) == repr(theirs)
    bound = theirs.weight[0].numel() ** -0.5
    assert bound / 2 < ours.weight.abs().max().item() <= bound
    ours.load_state_dict({key: nt.tensor(p.numpy()) for key, p in theirs.state_dict().items()})
    x = torch.randn(2, 4, *[7] * (theirs.weight.ndim - 2))
    got = ours(nt.tensor(x.numpy()))
    np.testing.assert_allclose(got.detach().numpy(), theirs(x).detach().numpy(), atol=1e-5)


def test_output_size_picks_among_the_sizes_that_a_stride_merges():
    layer, x = nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1), nt.randn(1, 2, 6, 6)
    assert layer(x).shape == (1, 3, 11, 11)
    assert layer(x, (12, 11)).shape == layer(x, (1, 3, 12, 11)).shape == (1, 3, 12, 11)
    with pytest.raises(ValueError, match=r"from \[11, 11\] to \[12, 12\]"):
        layer(x, (13, 11))


@pytest.mark.parametrize("channels", [1, 3])
def test_the_layout_follows_the_operands(device, channels):
    layer = nn.Conv2d(channels, 5, 3, padding=1).to(device)
    x = nt.randn(2, channels, 8, 7, device=device)
    plain = layer(x)
    assert plain.is_contiguous()
    with nt.autocast(nt.device(device).type, dtype=nt.bfloat16):
        lowered = layer.to(memory_format=nt.channels_last)(x)
    assert lowered.dtype == nt.bfloat16
    assert lowered.is_contiguous(memory_format=nt.channels_last)
    assert nt.allclose(lowered.float(), plain, atol=0.05)
    lowered.relu_().sum().backward()
    assert layer.weight.grad.dtype == nt.float32
    assert layer.weight.grad.is_contiguous(memory_format=nt.channels_last)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ((2, 5, 8, 8), {}, "4 channels, but got 5"),
        ((8, 8), {}, r"3D \(unbatched\) or 4D"),
        ((2, 4, 2, 8), {}, "too small"),
        ((2, 4, 8, 8), {"stride": 0}, "stride"),
        ((2, 4, 8, 8), {"padding": -1}, "padding"),
        ((2, 4, 8, 8), {"dilation": (1, 1, 1)}, "dilation"),
        ((2, 4, 8, 8), {"groups": 0}, "groups"),
        ((2, 16, 8, 8), {"groups": 4}, "divisor"),
        ((2, 4, 8, 8), {"padding": "same", "stride": 2}, "same"),
        ((2, 4, 8, 8), {"padding": 2**20}, r"at most 2\^30"),
        ((2, 4, 8, 8), {"bias": nt.zeros(5)}, r"pass \[6\]"),
        ((2, 4, 8, 8), {"bias": nt.zeros(6, dtype=nt.float64)}, "same dtype"),
    ],
)
def test_a_bad_call_names_its_fault(x, options, message):
    with pytest.raises(RuntimeError, match=f"conv2d: .*{message}"):
        F.conv2d(nt.zeros(x), nt.zeros(6, 4, 3, 3), **options)


@pytest.mark.parametrize(
    "options",
    [{"groups": 3}, {"padding": "full"}, {"padding": "same", "stride": 2}, {"padding_mode": "x"}],
)
def test_a_bad_layer_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nn.Conv2d(4, 6, 3, **options)
