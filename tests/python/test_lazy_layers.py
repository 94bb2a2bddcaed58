import copy

import pytest

import novatorch
from novatorch import nn
from twins import assert_same, normal, to_novatorch

LAYERS = [
    ("LazyLinear", (3,), {}, (2, 5)),
    ("LazyConv1d", (4, 3), {"groups": 2, "bias": False}, (6, 7)),
    ("LazyConv2d", (4,), {"kernel_size": 3, "padding": 1}, (2, 3, 5, 5)),
    ("LazyConvTranspose2d", (4, 3, 2), {"groups": 2}, (2, 6, 3, 3)),
    ("LazyBatchNorm2d", (), {}, (2, 3, 4, 4)),
    ("LazyBatchNorm1d", (), {"affine": False}, (5, 3)),
    ("LazyInstanceNorm2d", (), {}, (2, 3, 4, 4)),
]


@pytest.mark.parametrize(("name", "args", "keywords", "shape"), LAYERS)
def test_they_become_pytorchs_layers(torch, device, name, args, keywords, shape, monkeypatch):
    monkeypatch.setattr(novatorch.backends.cudnn, "allow_tf32", False)
    theirs, fresh = (getattr(fw.nn, name)(*args, **keywords) for fw in (torch, novatorch))
    loaded = copy.deepcopy(fresh).to(device)
    x = normal(novatorch, *shape, device=device)
    theirs(normal(torch, *shape))
    assert fresh.to(device)(x).isfinite().all()
    assert type(fresh) is getattr(nn, name.removeprefix("Lazy"))
    assert [y.shape for y in fresh.state_dict().values()] == [
        y.shape for y in theirs.state_dict().values()
    ]
    loaded.load_state_dict(to_novatorch(theirs.state_dict()))
    assert_same(loaded.eval()(x), theirs.eval()(normal(torch, *shape)))


def test_an_optimizer_may_come_before_the_first_input():
    layer = nn.LazyLinear(2).double()
    optimizer = novatorch.optim.SGD(layer.parameters(), lr=1.0)
    with pytest.raises(ValueError, match="call the layer first"):
        layer.num_parameters()
    layer(novatorch.ones(3).double()).sum().backward()
    before = layer.weight.detach().clone()
    optimizer.step()
    assert layer.in_features == 3
    assert_same(layer.weight, before - 1)
