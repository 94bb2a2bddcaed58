"""Adafactor takes PyTorch's steps, and keeps its state."""

import pytest

import novatorch
from twins import assert_same, normal


@pytest.mark.parametrize(
    "settings",
    [{}, {"lr": 0.6, "eps": (1e-3, 2.0), "d": 1.2, "weight_decay": 0.1, "maximize": True}],
)
def test_steps_and_state(settings, device, torch):
    def trained(fw, device):
        shapes = [(5,), (4, 3), (2, 3, 4), ()]
        parameters = [fw.nn.Parameter(normal(fw, *shape, device=device)) for shape in shapes]
        optimizer = fw.optim.Adafactor(parameters, **settings)
        for step in range(1, 6):
            for p in parameters:
                p.grad = normal(fw, *p.shape, seed=step, device=device) * step
            optimizer.step()
        return parameters, [sorted(optimizer.state[p].items()) for p in parameters]

    assert_same(trained(novatorch, device), trained(torch, "cpu"), 1e-5)


@pytest.mark.parametrize("bad", [{"lr": -1}, {"beta2_decay": 0.5}, {"d": 0.5}, {"eps": (-1, 1)}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError):
        novatorch.optim.Adafactor([novatorch.ones(1)], **bad)
