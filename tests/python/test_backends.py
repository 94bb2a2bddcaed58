"""The settings under `backends`, and devices that can only be named."""

import pytest

import novatorch as nt
from novatorch import backends


def test_a_precision_follows_the_more_general_one_until_it_is_set(monkeypatch):
    def allowed():
        return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32

    monkeypatch.setattr(backends._switches, "_precisions", {})
    backends.fp32_precision = "tf32"
    assert allowed() == (True, True) and backends.cuda.matmul.fp32_precision == "tf32"
    backends.cudnn.conv.fp32_precision = "tf32"
    backends.fp32_precision = "ieee"
    assert allowed() == (False, True) and nt.get_float32_matmul_precision() == "highest"
    with pytest.raises(ValueError, match="fp32_precision"):
        backends.fp32_precision = "fast"


def test_other_types_of_device_are_values_that_hold_no_tensor():
    assert nt.device("mps") != nt.device("cpu") and nt.device("xpu", 1) == nt.device("xpu:1")
    assert (nt.device("xpu:1").type, nt.device("xpu:1").index) == ("xpu", 1)
    with pytest.raises(RuntimeError, match="'mps'"):
        nt.ones(1, device=nt.device("mps"))
