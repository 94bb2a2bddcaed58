"""FlopCounterMode, against PyTorch's counts."""

import importlib

import pytest

import novatorch


def counts_of(fw, device):
    nn = fw.nn
    inner = nn.Sequential(nn.Linear(36, 5), nn.ReLU(), nn.Linear(5, 3))
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), inner).to(device)
    module = importlib.import_module(f"{fw.__name__}.utils.flop_counter")
    with module.FlopCounterMode(display=fw is novatorch) as counter:
        y = model(fw.ones(7, 2, 5, 5, device=device, requires_grad=True) * 1)
        (y @ y.T).sum().backward()
    by_module = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
    return counter.get_total_flops(), by_module


@pytest.mark.parametrize("on_meta", [False, True])
def test_both_passes_are_counted_for_each_module(torch, device, on_meta, capsys):
    found = counts_of(novatorch, "meta" if on_meta else device)
    assert "aten.mm" in capsys.readouterr().out
    assert found == counts_of(torch, "cpu")
