"""`compile` folds ReLUs and residuals into batch and group norms, and the results stay eager's."""

import numpy as np
import pytest

import novatorch as nt
from novatorch import nn
from novatorch.nn import functional as F


class Stage(nn.Module):
    """Each way in which a residual network uses a norm. Scaling stands in for convolution."""

    def __init__(self, make_norm):
        super().__init__()
        self.norms = nn.ModuleList(make_norm() for _ in range(6))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        stem, first, second, third, shortcut, last = self.norms
        x = F.relu(stem(x))
        y = second(F.relu(first(x * 2), inplace=True) * 2)
        y += x
        x = y.relu_()
        x = F.relu(third(x * 2) + shortcut(x * 3))
        return last(x * 2) + x


def results(model, call, x):
    x = x.clone().requires_grad_()
    y = call(model, x)
    y.backward(x.detach().flip(0))
    tensors = [y, x.grad, *(p.grad for p in model.parameters()), *model.buffers()]
    return [tensor.detach().double().cpu().numpy() for tensor in tensors]


def compare(make_model, call, x, tolerance):
    """Returns the compiled plan's kernels."""
    nt.compiler.reset()
    outcomes = []
    for function in call, nt.compile(call):
        nt.manual_seed(0)
        outcomes.append(results(make_model().to(x.device), function, x))
    for want, got in zip(*outcomes, strict=True):
        assert np.linalg.norm(got - want) <= tolerance * (1 + np.linalg.norm(want))
    return nt.compiler.explain()


def images(device, dtype=nt.float32, layout=nt.contiguous_format):
    nt.manual_seed(1)
    return nt.randn(3, 24, 10, 14).to(dtype=dtype, memory_format=layout).to(device)


@pytest.mark.parametrize("training", [True, False])
def test_a_residual_stage_of_batch_norms(training, gpu):
    x = images(gpu, nt.bfloat16, nt.channels_last)
    plan = compare(
        lambda: Stage(lambda: nn.BatchNorm2d(24)).train(training), Stage.forward, x, 1e-2
    )
    assert plan.count("batch_norm + relu") == 2
    assert plan.count("batch_norm + add + relu") == 2
    assert plan.count("batch_norm + add ->") == 1
    assert plan.count("relu + channel_norm_backward") == 4
    assert plan.count("add + relu + channel_norm_backward") == 2


def test_group_norms_with_channels_first(gpu):
    plan = compare(lambda: Stage(lambda: nn.GroupNorm(4, 24)), Stage.forward, images(gpu), 1e-5)
    assert plan.count("relu + channel_norm_backward") == 4


def reads_the_norm_twice(norm, x):
    y = norm(x)
    return F.relu(y) * y


def changes_the_bias_afterwards(norm, x):
    y = F.relu(norm(x))
    norm.bias.data.add_(1)
    return y * 2


def adds_a_broadcast(norm, x):
    return F.relu(norm(x) + x[:1])


@pytest.mark.parametrize(
    "call", [reads_the_norm_twice, changes_the_bias_afterwards, adds_a_broadcast]
)
def test_what_only_looks_like_the_pattern(call, gpu):
    compare(lambda: nn.BatchNorm2d(24), call, images(gpu), 1e-5)
