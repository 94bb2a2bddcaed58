"""`compile` fuses the expressions around a norm into its kernels, and the results stay eager's."""

import numpy as np
import pytest

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F
from plans import forced, having, names, steps  # noqa: F401

pytestmark = pytest.mark.usefixtures("forced")


class Stage(nn.Module):
    """Each way in which a residual network uses a norm. Pooling stands in for convolution."""

    def __init__(self, make_norm):
        super().__init__()
        self.norms = nn.ModuleList(make_norm() for _ in range(6))

    def forward(self, x):
        stem, first, second, third, shortcut, last = self.norms
        x = F.relu(stem(x))
        y = second(F.avg_pool2d(F.relu(first(F.avg_pool2d(x, 1)), inplace=True), 1))
        y += x
        x = y.relu_()
        x = F.relu(third(F.avg_pool2d(x, 1)) + shortcut(F.avg_pool2d(x, 1)))
        return last(F.avg_pool2d(x, 1)) + x


def results(model, call, x):
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    x = x.clone().requires_grad_()
    y = call(model, x)
    y.backward(y.detach().flip(0))  # as in a network, the backward pass must wait for y
    tensors = [y, x.grad, *(p.grad for p in model.parameters()), *model.buffers()]
    return [tensor.detach().double().cpu().numpy() for tensor in tensors]


def compare(make_model, call, x, tolerance=1e-5):
    tolerance = tolerance if x.dtype == nt.float32 else 1e-2
    nt.compiler.reset()
    outcomes = []
    for function in call, nt.compile(call):
        nt.manual_seed(0)
        outcomes.append(results(make_model().to(x.device), function, x))
    for want, got in zip(*outcomes, strict=True):
        assert np.linalg.norm(got - want) <= tolerance * (1 + np.linalg.norm(want))


def images(device, dtype=nt.float32, layout=nt.contiguous_format):
    nt.manual_seed(1)
    return nt.randn(3, 24, 10, 14).to(dtype=dtype, memory_format=layout).to(device)


def rows(device, count, width, dtype=nt.float32):
    nt.manual_seed(1)
    return nt.randn(count, width).to(device, dtype)


@pytest.mark.parametrize("training", [True, False])
def test_a_residual_stage_of_batch_norms(training, device):
    x = images(device, nt.bfloat16, nt.channels_last)
    compare(lambda: Stage(lambda: nn.BatchNorm2d(24)).train(training), Stage.forward, x)
    assert len(having("channel_norm", "epilogue")) == 5
    assert sum("relu" in step["parts"] for step in steps("channel_norm_backward")) == 4
    assert not [step for step in steps("pointwise") if "relu" in step["parts"]]


def test_group_norms_with_channels_first(device):
    compare(lambda: Stage(lambda: nn.GroupNorm(4, 24)), Stage.forward, images(device))
    assert sum("relu" in step["parts"] for step in steps("channel_norm_backward")) == 4


NORMS = {
    "batch": (lambda: nn.BatchNorm2d(24), lambda d: images(d, nt.bfloat16, nt.channels_last)),
    "group": (lambda: nn.GroupNorm(4, 24), images),
    "layer": (lambda: nn.LayerNorm(96), lambda d: rows(d, 37, 96)),
    "wide_rms": (lambda: nn.RMSNorm(9000), lambda d: rows(d, 3, 9000)),
}


@pytest.mark.parametrize("activation", [F.relu, F.silu, F.gelu, F.relu6, F.leaky_relu])
@pytest.mark.parametrize("kind", NORMS)
def test_any_activation_is_fused_and_the_norms_own_result_is_never_stored(kind, activation, device):
    make_norm, make_input = NORMS[kind]
    compare(make_norm, lambda norm, x: activation(norm(x)), make_input(device))
    forward, backward = (step for step in steps() if "norm" in step["op"])
    assert len(forward["epilogue"]["outputs"]) == 1
    result = forward["epilogue"]["outputs"][0]["buffer"]
    assert result not in [x["buffer"] for x in backward["prologue"]["inputs"]]
    assert all(len(step["outputs"][0]["shape"]) < 2 for step in steps("pointwise"))


@pytest.mark.parametrize(("count", "width"), [(75, 768), (3, 9001), (5, 70), (9, 7)])
def test_a_residual_add_the_casts_and_a_bias_gradient(count, width, device):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.bias = nn.LayerNorm(width), nn.Parameter(nt.ones(width))

        def forward(self, x):
            x = x + (x.roll(1, 0) + self.bias).bfloat16()
            return self.norm(x).bfloat16().roll(1, 0) + x

    compare(Block, Block.forward, rows(device, count, width), 4e-3)
    (forward,), (backward,) = steps("norm"), steps("norm_backward")
    assert {"prologue", "epilogue"} <= forward.keys()
    assert "sum" in backward["parts"]


def reads_the_norm_twice(norm, x):
    y = norm(x)
    return F.relu(y) * y


def changes_the_bias_afterwards(norm, x):
    y = F.relu(norm(x))
    norm.bias.data.add_(1)
    return y * 2


def changes_the_weight_afterwards(norm, x):
    y = F.silu(norm(x))
    norm.weight.data.mul_(-1)
    return y


def adds_a_broadcast(norm, x):
    return F.relu(norm(x) + x[:1])


def is_modulated_for_each_sample(norm, x):
    scale, shift = x[:, :, :1, :1], x.mean((2, 3), keepdim=True)
    return F.silu(norm(x) * (1 + scale) + shift)


def has_an_expression_on_both_sides(norm, x):
    z = x * x.flip(1) + 1
    return norm(z).tanh() + z


def adds_a_transposed_operand(norm, x):
    return norm(x) + x.transpose(2, 3).contiguous().transpose(2, 3)


def writes_into_a_larger_tensor(norm, x):
    return nt.cat([norm(x).sigmoid(), x], 1)[:, 12:36]


@pytest.mark.parametrize(
    "call",
    [
        reads_the_norm_twice,
        changes_the_bias_afterwards,
        changes_the_weight_afterwards,
        adds_a_broadcast,
        is_modulated_for_each_sample,
        has_an_expression_on_both_sides,
        adds_a_transposed_operand,
        writes_into_a_larger_tensor,
    ],
)
@pytest.mark.parametrize("layout", [nt.contiguous_format, nt.channels_last], ids=["first", "last"])
def test_other_programs_around_a_norm(call, layout, device):
    compare(lambda: nn.BatchNorm2d(24), call, images(device, layout=layout))
    (backward,) = steps("channel_norm_backward")
    if "changes" in call.__name__:
        assert "bias" not in names(backward["inputs"])
