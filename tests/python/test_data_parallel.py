"""DataParallel over two GPUs. A machine with one gives it both parts of each batch."""

import copy

import pytest

import novatorch
from novatorch import nn
from novatorch.testing import assert_close


@pytest.fixture
def gpus(gpu):
    return [0, novatorch.cuda.device_count() - 1]


class Model(nn.Module):
    """It has a tied weight and a buffer, and notes where its parts of the batch ran."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 4)
        self.last.weight = self.first.weight
        self.register_buffer("shift", novatorch.arange(4.0))
        self.parts = []

    def forward(self, x, *, scale):
        self.parts.append((x.device.index, novatorch.cuda.current_device(), len(x)))
        y = self.last(self.first(x).tanh() + self.shift) * scale
        return {"y": y, "total": y.sum(), "nothing": None}


def compiled_in_place(model):
    model.compile()
    return model


@pytest.mark.parametrize("wrap", [lambda model: model, novatorch.compile, compiled_in_place])
def test_results_and_gradients_are_those_of_one_device(gpus, wrap):
    alone, x = Model(), novatorch.randn(5, 4, requires_grad=True)
    model = copy.deepcopy(alone)
    parallel = nn.DataParallel(wrap(model), gpus)
    got, want = parallel(x, scale=2), alone(x, scale=2)
    assert model.parts == [(gpus[0], gpus[0], 3), (gpus[1], gpus[1], 2)]
    assert (got["y"].device.index, got["total"].shape, got["nothing"]) == (0, (2,), None)
    assert_close(got["y"].cpu(), want["y"])
    gradients = novatorch.autograd.grad(got["total"].sum(), [x, *model.parameters()])
    wanted = novatorch.autograd.grad(want["total"], [x, *alone.parameters()])
    assert_close([gradient.cpu() for gradient in gradients], list(wanted))


def test_a_batch_of_one_uses_one_gpu(gpus):
    parallel = nn.DataParallel(Model(), gpus, output_device=gpus[1])
    assert parallel(novatorch.ones(1, 4), scale=1)["y"].device.index == gpus[1]
    assert parallel.module.parts == [(0, 0, 1)]


def test_the_first_gpus_statistics_last(gpus):
    if gpus[0] == gpus[1]:
        pytest.skip("needs two GPUs")
    norm = nn.BatchNorm1d(1, momentum=1.0)
    nn.DataParallel(norm)(novatorch.tensor([[1.0], [3.0], [10.0], [30.0]]))
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == (2, 1)


def test_what_cannot_be_split_or_joined_is_explained(gpus):
    with pytest.raises(ValueError, match="the last GPU is"):
        nn.DataParallel(Model(), [0, 15])
    with pytest.raises(ValueError, match="equally many parts"):
        nn.DataParallel(Model(), gpus)(novatorch.ones(4, 4), scale=novatorch.ones(1, 4))
    with pytest.raises(TypeError, match="type int"):
        nn.parallel.gather([1, 2], 0)
