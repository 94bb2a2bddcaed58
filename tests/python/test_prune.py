"""nn.utils.prune chooses PyTorch's masks, and trains through them."""

import importlib

import pytest

import novatorch
from novatorch.nn.utils import prune
from twins import assert_same, normal


def test_masks_gradients_and_state(device, torch):
    def pruned(fw, device):
        prune = importlib.import_module(f"{fw.__name__}.nn.utils.prune")
        first, second = net = fw.nn.Sequential(fw.nn.Linear(6, 5), fw.nn.Linear(5, 4)).to(device)
        for seed, p in enumerate(net.parameters()):
            p.data = normal(fw, *p.shape, seed=seed, device=device)
        prune.ln_structured(first, "weight", 1, n=2, dim=0)
        prune.ln_structured(first, "weight", 0.3, n=1, dim=0)
        prune.l1_unstructured(first, "weight", 0.2)
        prune.l1_unstructured(first, "bias", 2, importance_scores=1 / first.bias)
        weights = [(first, "weight"), (second, "weight")]
        prune.global_unstructured(weights, prune.L1Unstructured, amount=0.25)
        y = net(normal(fw, 3, 6, device=device))
        y.square().sum().backward()
        prune.remove(second, "weight")
        facts = prune.is_pruned(net), prune.is_pruned(second)
        return y, list(net.state_dict().items()), [p.grad for p in net.parameters()], facts

    assert_same(pruned(novatorch, device), pruned(torch, "cpu"))


def test_random_pruning_takes_from_what_is_left():
    layer = novatorch.nn.Linear(10, 8)
    prune.random_structured(layer, "weight", 0.5, dim=1)
    assert layer.weight_mask.sum(0).sort().values.tolist() == [0] * 5 + [8] * 5
    prune.random_unstructured(layer, "weight", 0.25)
    assert (layer.weight != 0).sum() == 30


def test_a_refused_amount_leaves_the_module_alone():
    layer = novatorch.nn.Linear(2, 2)
    for amount in 5, 1.5, -1:
        with pytest.raises(ValueError, match="amount"):
            prune.l1_unstructured(layer, "weight", amount)
    assert list(layer.state_dict()) == ["weight", "bias"]
    with pytest.raises(ValueError, match="not pruned"):
        prune.remove(layer, "weight")
