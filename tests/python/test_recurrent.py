"""Recurrent layers at the sizes where one block of a GPU, or several, hold the weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import novatorch
from novatorch import nn
from twins import array

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "name,hidden,batch,dtype",
    [
        ("GRU", 37, 11, "float32"),
        ("LSTM", 150, 17, "float32"),
        ("GRU", 101, 3, "float64"),
        ("RNN", 6, 700, "float32"),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_outputs_states_and_gradients(name, hidden, batch, dtype, is_packed, device, torch):
    theirs = getattr(torch.nn, name)(5, hidden, bidirectional=True).double()
    ours = getattr(nn, name)(5, hidden, bidirectional=True).to(device, getattr(novatorch, dtype))
    ours.load_state_dict({k: novatorch.tensor(array(v)) for k, v in theirs.state_dict().items()})
    steps, state = RNG.normal(size=(batch, 4, 5)), RNG.normal(size=(2, 2, batch, hidden))
    lengths = sorted([4, *RNG.integers(1, 5, batch - 1).tolist()], reverse=True)

    def results(fw, layer):
        like = layer.weight_hh_l0
        x, h = (like.new_tensor(values).requires_grad_() for values in (steps, state))
        pack = fw.nn.utils.rnn.pack_padded_sequence
        given = pack(x, lengths, batch_first=True) if is_packed else x.transpose(0, 1)
        y, last = layer(given, tuple(h) if name == "LSTM" else h[0])
        outputs = [y.data if is_packed else y, *(last if name == "LSTM" else [last])]
        loss = sum(part.sin().sum() for part in outputs)
        return *outputs, *fw.autograd.grad(loss, [x, h, *layer.parameters()])

    for got, want in zip(results(novatorch, ours), results(torch, theirs), strict=True):
        noise = 1e-12 if dtype == "float64" else 1e-5
        assert_allclose(array(got), array(want), 0, noise * max(1, np.abs(array(want)).max()))


def test_nan_stays_in_its_sequence_and_an_empty_batch_runs(device):
    layer, x = nn.GRU(5, 37).to(device), novatorch.ones(4, 11, 5, device=device)
    x[2, 1, 0] = np.nan
    with novatorch.no_grad():
        assert layer(x)[0].isnan().any(-1).nonzero().tolist() == [[2, 1], [3, 1]]
    layer(x[:, :0])[0].sum().backward()
    assert not layer.weight_hh_l0.grad.any()


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_second_derivatives(name):
    layer, x = getattr(nn, name)(2, 2).double(), novatorch.randn(3, 2, 2).double().requires_grad_()

    def run(x, weight):
        packed = nn.utils.rnn.pack_padded_sequence(x * weight[0], [3, 2])
        return novatorch.func.functional_call(layer, {"weight_hh_l0": weight}, (packed,))[0].data

    assert novatorch.autograd.gradgradcheck(run, (x, layer.weight_hh_l0.detach().requires_grad_()))


def test_sixteen_bits_follow_float32():
    layer, x = nn.LSTM(5, 9), novatorch.randn(50, 2, 5)
    want = layer(x)[0]
    with novatorch.autocast("cpu", novatorch.bfloat16):
        novatorch.testing.assert_close(layer(x)[0], want, rtol=0, atol=0.02)
    got = layer.bfloat16()(x.bfloat16())[0]
    novatorch.testing.assert_close(got, want.bfloat16(), rtol=0, atol=0.02)
