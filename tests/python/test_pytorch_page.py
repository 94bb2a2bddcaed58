"""Keeps docs/pytorch.md true."""

import importlib
import re
from pathlib import Path

import pytest

import novatorch as nt
from novatorch._compat.placeholder import Placeholder

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8")
MISSING = re.findall(r"`([\w.]+)`", PAGE.partition("## What is missing")[2].partition("\n## ")[0])


def exists(name):
    owner = nt
    try:
        for part in name.split("."):
            is_attribute = hasattr(owner, part) or not hasattr(owner, "__path__")
            owner = (
                getattr(owner, part)
                if is_attribute
                else importlib.import_module(f"{owner.__name__}.{part}")
            )
    except (AttributeError, ImportError):
        return False
    return not (isinstance(owner, type) and issubclass(owner, Placeholder))


def test_what_is_listed_as_missing_is():
    assert MISSING
    assert [name for name in MISSING if exists(name)] == []


def test_the_differences_hold():
    x = nt.ones(2, requires_grad=True)
    with nt.inference_mode():
        factor = nt.full((2,), 3.0)
    (x * factor).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert nt.tensor([1, 2, 2]).topk(1).indices.item() == 1
    assert nt.jit.script(exists) is exists
    with pytest.raises(RuntimeError):
        nt.ones([1] * 13)


def test_the_differences_of_rarer_ops_hold():
    assert nt.linalg.lstsq(nt.eye(2), nt.ones(2), driver="gels").rank == 2
    truth, x, index = nt.tensor([True]), nt.ones(1), nt.tensor([0])
    for call in (
        lambda: truth.clamp_max(truth),
        lambda: nt.nn.functional.avg_pool1d(index[None], 1),
        lambda: nt.tensordot(x, nt.ones(2), 1),
    ):
        with pytest.raises((RuntimeError, TypeError, ValueError)):
            call()
    log_probs = nt.full((1, 2), -1.0, requires_grad=True)
    nt.nn.functional.ctc_loss(log_probs, index + 1, (1,), (1,)).backward()
    assert log_probs.grad.tolist() == [[0, -1]]
