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


def test_sdpa_kernel_enables_just_the_backends_that_it_gets():
    attention, x = nt.nn.attention, nt.ones(1, 1, 2, 8, requires_grad=True)
    attend = nt.nn.functional.scaled_dot_product_attention
    with attention.sdpa_kernel(attention.SDPBackend.EFFICIENT_ATTENTION):
        assert backends.cuda.mem_efficient_sdp_enabled() and not backends.cuda.flash_sdp_enabled()
    with backends.cuda.sdp_kernel(False, False, False, False), pytest.raises(RuntimeError):
        attend(x, x, x)
    with attention.sdpa_kernel(attention.SDPBackend.MATH):
        y = nt.utils.checkpoint.checkpoint(attend, x, x, x)
    nt.testing.assert_close(nt.autograd.grad(y.sum(), x)[0], nt.ones_like(x))


def test_a_disabled_function_is_left_out_of_the_graph():
    @nt.compiler.disable
    def eager(x):
        return x.cos().erf()

    x = nt.ones(1000, requires_grad=True)
    y = nt.compile(lambda x: eager(x.sin() + 1).exp() * 2)(x)
    nt.testing.assert_close(y, (x.sin() + 1).cos().erf().exp() * 2)
    report = nt.compiler.explain()
    assert "sin" in report and "exp" in report and "erf" not in report


def test_autocast_is_off_for_devices_of_other_makers():
    with nt.autocast("mps", enabled=False):
        assert not any(map(nt.is_autocast_enabled, ["cpu", "mps", "xpu"]))


def test_autocast_can_be_set_without_a_block():
    with nt.autocast("cpu", enabled=False):
        nt.set_autocast_dtype("cpu", nt.float16)
        nt.set_autocast_enabled("cpu", True)
        assert (nt.eye(2) @ nt.eye(2)).dtype == nt.float16
    assert not nt.is_autocast_enabled("cpu")
