"""`novatorch deploy`: a bundle that is made with no GPU serves a card that has only its driver."""

import pytest

from novatorch import cli
from standin import needs_nvrtc, output_of, run_python
from test_onnx_load import LINEAR, field, node

RUN = """
import sys, novatorch as nt
model = nt.onnx.load(sys.argv[1], "cuda").requires_grad_(False)
for batch in range(1, 14):  # so many new shapes that `compile` would otherwise stop planning
    model(nt.ones(batch, 2), nt.ones(batch, 2))
nt.cuda.synchronize()
print("ran")
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(LINEAR)
    return str(tmp_path / "model.onnx")


@needs_nvrtc
def test_a_bundle_serves_cards_of_its_architecture_without_nvrtc(model, capfd):
    assert cli.main(["deploy", model, "--arch", "sm_75", "--size", "batch=1-13"]) == 0
    assert "sm_75: " in capfd.readouterr().out
    machine = {
        "NOVATORCH_NVRTC": 0,
        "NOVATORCH_KERNELS": f"{model}.kernels",
        "STANDIN_PROCESSORS": 46,
    }
    assert (
        output_of("-c", RUN, model, options=["--arch", "75", "--compile-only"], **machine)
        == "ran\n"
    )
    other = run_python("-c", RUN, model, options=["--arch", "80", "--compile-only"], **machine)
    assert "give `novatorch deploy` this architecture" in other.stderr


@needs_nvrtc
def test_what_it_cannot_know_is_asked_for(model, tmp_path, capfd):
    assert cli.main(["deploy", model, "--arch", "sm_80:8"]) == 1
    assert "--size batch=1,8" in capfd.readouterr().err
    flags = field(
        11, field(1, "x"), field(2, field(1, field(1, 7), field(2, field(1, field(1, 2)))))
    )
    graph = field(
        7,
        flags,
        node("Neg", "x", "sizes"),
        node("ConstantOfShape", "sizes", "y"),
        field(12, field(1, "y")),
    )
    (tmp_path / "model.onnx").write_bytes(field(8, field(2, 17)) + graph)
    assert cli.main(["deploy", model, "--arch", "sm_80:8"]) == 1
    assert "leave --arch out" in capfd.readouterr().err
    assert not (tmp_path / "model.onnx.kernels").exists()
