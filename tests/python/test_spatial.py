"""The layers of convolutional networks, other than convolution, and the box blur."""

import numpy as np
import pytest

import novatorch
from novatorch import nn
from novatorch.nn import functional as F
from twins import array

LAYERS = {
    "BatchNorm2d": lambda nn: nn.BatchNorm2d(4, momentum=0.4),
    "BatchNorm2d-cumulative": lambda nn: nn.BatchNorm2d(4, momentum=None, affine=False),
    "BatchNorm2d-untracked": lambda nn: nn.BatchNorm2d(4, track_running_stats=False),
    "BatchNorm1d": lambda nn: nn.Sequential(nn.Flatten(2), nn.BatchNorm1d(4)),
    "InstanceNorm2d": lambda nn: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "InstanceNorm3d-unbatched": lambda nn: nn.InstanceNorm3d(3),
    "GroupNorm": lambda nn: nn.GroupNorm(2, 4),
    "MaxPool": lambda nn: nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.MaxPool3d(2)),
    "AvgPool": lambda nn: nn.Sequential(nn.AvgPool2d(2, 1), nn.Flatten(2), nn.AvgPool1d(3)),
    "Adaptive": lambda nn: nn.Sequential(nn.AdaptiveMaxPool2d((None, 3)), nn.AdaptiveAvgPool3d(2)),
    "Pad": lambda nn: nn.Sequential(
        nn.ZeroPad2d(1),
        nn.ReflectionPad2d((1, 2, 0, 3)),
        nn.ConstantPad1d(1, 2.5),
        nn.ReplicationPad3d(1),
        nn.CircularPad2d(2),
    ),
    "Upsample": lambda nn: nn.Sequential(
        nn.Upsample(scale_factor=2), nn.UpsamplingBilinear2d((5, 4))
    ),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains_and_evaluates_as_pytorchs(name, torch, device):
    ours, theirs = LAYERS[name](nn).to(device), LAYERS[name](torch.nn)
    for step, training in enumerate([True, True, False]):
        x = 1 + 2 * normal(3, 4, 6, 5, seed=step)
        got = ours.train(training)(novatorch.from_numpy(x).to(device))
        want = theirs.train(training)(torch.from_numpy(x))
        np.testing.assert_allclose(array(got), array(want), rtol=1e-5, atol=1e-5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for got, want in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        np.testing.assert_allclose(array(got), array(want), rtol=1e-5, atol=1e-6)
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 13):  # older ones print no bias
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("name", ["BatchNorm2d", "GroupNorm", "InstanceNorm2d", "Upsample"])
def test_channels_last_is_kept_forward_and_backward(name, device):
    pools = nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 1), nn.ZeroPad2d(1), nn.ReflectionPad2d(1)
    model = nn.Sequential(LAYERS[name](nn), *pools).to(device)
    x = novatorch.randn(2, 4, 6, 5, device=device).to(memory_format=novatorch.channels_last)
    y = x.requires_grad_()
    for layer in model:
        y = layer(y)
        assert y.is_contiguous(memory_format=novatorch.channels_last)
    (gradient,) = novatorch.autograd.grad(y.square().sum(), x)
    assert gradient.is_contiguous(memory_format=novatorch.channels_last)


def test_batch_norm_takes_16_bit_images_beside_float32_parameters(device):
    layer, x = nn.BatchNorm2d(8).to(device), novatorch.randn(4, 8, 5, 5, device=device)
    y = layer(x.bfloat16())
    y.float().sum().backward()
    assert (y.dtype, layer.bias.grad.dtype) == (novatorch.bfloat16, novatorch.float32)
    assert layer.bias.grad.tolist() == [100] * 8
    np.testing.assert_allclose(array(y.float()), array(layer(x)), atol=0.05)


def test_batch_norm_may_run_twice_before_its_backward_pass():
    layer = nn.BatchNorm1d(3)
    (layer(novatorch.randn(5, 3)).sum() + layer(novatorch.randn(4, 3)).sum()).backward()
    assert layer.bias.grad.tolist() == [9] * 3
    assert layer.num_batches_tracked == 2 and not layer.running_mean.requires_grad


def test_an_empty_batch_is_counted_and_moves_no_statistic(device):
    layer = nn.BatchNorm1d(2, device=device)
    layer(novatorch.zeros(0, 2, device=device))
    layer.eval()(novatorch.zeros(0, 2, device=device))
    assert layer.num_batches_tracked == 1 and layer.running_var.tolist() == [1, 1]


def test_weights_from_before_the_count_of_batches_load():
    names = "weight", "bias", "running_mean", "running_var"
    layer = nn.BatchNorm2d(2)
    layer.load_state_dict({name: novatorch.full((2,), 3.0) for name in names})
    assert layer.running_var.tolist() == [3, 3] and layer.num_batches_tracked == 0


def test_nan_wins_a_window_and_minus_infinity_keeps_its_place(device):
    x = novatorch.tensor([[1, np.nan, 9, -np.inf, -np.inf, -np.inf]], device=device)
    values, indices = F.max_pool1d(x, 3, return_indices=True)
    np.testing.assert_array_equal(array(values), [[np.nan, -np.inf]])
    assert indices.tolist() == [[1, 3]]


def test_pixels_are_rounded_and_clamped(device):
    edge = novatorch.tensor([[[[0, 0, 255, 255]]]], dtype=novatorch.uint8, device=device)
    resized = F.interpolate(edge, size=(1, 8), mode="bicubic")
    assert resized.tolist() == [[[[0, 0, 0, 58, 197, 255, 255, 255]]]]
    assert novatorch.box_blur(edge, 1).tolist() == [[[[0, 85, 170, 255]]]]


def blurred(x, radius):
    result = np.empty_like(x)
    for row, column in np.ndindex(x.shape[-2:]):
        rows, columns = (slice(max(i - radius, 0), i + radius + 1) for i in (row, column))
        result[..., row, column] = x[..., rows, columns].mean((-2, -1), dtype=np.float64)
    return result


@pytest.mark.parametrize("radius", [0, 1, 4, 12, 10**12])
def test_box_blur_is_the_mean_within_the_image(radius, device):
    values, upstream = normal(2, 3, 11, 17), normal(2, 3, 11, 17, seed=1)
    x = novatorch.tensor(values, device=device, requires_grad=True)
    y = novatorch.box_blur(x, radius)
    np.testing.assert_allclose(array(y), blurred(values, radius), atol=1e-6)
    y.backward(novatorch.tensor(upstream, device=device))
    probe = normal(2, 3, 11, 17, seed=2)
    assert (array(x.grad) * probe).sum() == pytest.approx(
        (upstream * blurred(probe, radius)).sum(), abs=1e-3
    )


def test_box_blur_keeps_an_outlier_to_its_own_boxes(device):
    values = normal(20, 20)
    values[3, 4], values[12, 15] = 1e30, np.nan
    got = novatorch.box_blur(novatorch.tensor(values, device=device), 2)
    np.testing.assert_allclose(array(got), blurred(values, 2), rtol=1e-5, atol=1e-6)


def test_windows_without_inputs_and_pools_without_windows(device):
    x = novatorch.ones(1, 2, 1, 1, device=device, requires_grad=True)
    assert F.max_pool2d(x, 2, padding=1, dilation=2).flatten().tolist() == [float("-inf")] * 2
    for pool in F.adaptive_avg_pool2d, F.adaptive_max_pool2d:
        assert not novatorch.autograd.grad(pool(x, 0).sum(), x)[0].any()


MISTAKES = [
    (lambda x: F.max_pool2d(x, 9), RuntimeError, "too small for a kernel of 9"),
    (lambda x: F.max_pool2d(x[..., :1], 2, 1, 1, 2, False, True), RuntimeError, "only padding"),
    (lambda x: F.max_pool2d(x, 2, padding=2), RuntimeError, "at most half"),
    (lambda x: F.max_pool2d(x, (2, 2, 2)), RuntimeError, r"kernel_size \[2, 2, 2\]"),
    (lambda x: F.max_pool2d(x, 2, 0), RuntimeError, "stride"),
    (lambda x: F.max_pool1d(x, 2), RuntimeError, r"max_pool1d: got input \[2, 3, 4, 5\]"),
    (lambda x: F.avg_pool2d(x, 2, divisor_override=0), RuntimeError, "divisor"),
    (lambda x: F.avg_pool2d(x.long(), 2), RuntimeError, "int64"),
    (lambda x: F.adaptive_avg_pool2d(x, (1, 1, 1)), RuntimeError, "output_size"),
    (lambda x: F.pad(x, (1, 1, 1)), RuntimeError, "a pair for each"),
    (lambda x: F.pad(x, (-3, -3)), RuntimeError, "negative"),
    (lambda x: F.pad(x, (5, 0), "reflect"), RuntimeError, "at most 4"),
    (lambda x: F.pad(x, (1, 1), "edge"), ValueError, "replicate"),
    (lambda x: F.interpolate(x), ValueError, "either size or scale_factor"),
    (lambda x: F.interpolate(x, 3, mode="linear"), NotImplementedError, "needs 3 dimensions"),
    (lambda x: F.interpolate(x, 3, align_corners=False), ValueError, "align_corners"),
    (lambda x: F.interpolate(x, 3, antialias=True), ValueError, "antialias"),
    (lambda x: F.interpolate(x, scale_factor=0.1), RuntimeError, "scale factor of 0.1"),
    (lambda x: F.interpolate(x, 10**6), RuntimeError, "in parts"),
    (lambda x: nn.BatchNorm2d(4)(x), RuntimeError, "should contain 3 elements"),
    (lambda x: nn.BatchNorm1d(3)(x), ValueError, "expected 2D or 3D input"),
    (lambda x: nn.BatchNorm1d(3)(x[:1, :, 0, 0]), ValueError, "more than 1 value per channel"),
    (lambda x: F.batch_norm(x, None, None), RuntimeError, "unless training"),
    (lambda x: F.group_norm(x, 2), RuntimeError, "divisible"),
    (lambda x: novatorch.box_blur(x, -1), ValueError, "radius -1"),
]


@pytest.mark.parametrize(("call", "error", "text"), MISTAKES)
def test_a_mistake_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call(novatorch.ones(2, 3, 4, 5))
