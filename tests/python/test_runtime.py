"""The commands `doctor` and `cache`, warm-up and driver-only mode, in processes on the stand-in."""

import pytest

from standin import ROOT, needs_nvrtc, output_of, run_python

CLI = ("-m", "novatorch")
PROGRAM = "import novatorch as nt; print((nt.ones(3, device='cuda') * 2).tolist())"
WARM_UP = """
import threading, novatorch as nt
assert not nt.is_warmup_done()
nt.cuda._warmup._WIDTHS = (64,)  # fewer kernels to compile
state, ended = nt.cuda.get_rng_state(), threading.Event()
with nt.no_grad():
    nt.warmup(background=True, callback=lambda error: (print(repr(error)), ended.set()))
ended.wait()
assert nt.is_warmup_done() and nt.equal(state, nt.cuda.get_rng_state())
print(repr(nt.get_warmup_error()))
misses = nt.cuda.kernel_cache.stats().misses
nt.warmup()
assert misses == nt.cuda.kernel_cache.stats().misses
"""


def test_doctor_finds_and_tries_each_device():
    report = output_of(*CLI, "doctor")
    for part in (
        "runs CUDA 13.0",
        "Stand-in GPU 1",
        "kernels for sm_80",
        "check cpu",
        "check cuda:1",
    ):
        assert part in report
    assert "PROBLEM" not in report


@pytest.mark.parametrize(
    ("environment", "cure"),
    [
        ({"STANDIN_DRIVER_VERSION": 11020}, "install version 525"),
        ({"STANDIN_FAIL": "cuModuleLoadData=222"}, "update it"),
        ({"NOVATORCH_NVRTC": 0}, "unset it"),
    ],
)
def test_doctor_says_how_to_mend_a_problem(environment, cure):
    result = run_python(*CLI, "doctor", **environment)
    assert result.returncode == 1
    assert any(line.startswith("PROBLEM") and cure in line for line in result.stdout.splitlines())


def test_doctor_checks_kernels_against_the_cpu():
    program = """
import sys, novatorch as nt
from novatorch import cli
from novatorch.cli import _families as f
def family(name, function):
    return f.Family(name, function, nt.float32, [(3, 8)], [(4, 8)])
f.families = lambda half: [
    family("right", lambda x: x * 2),
    family("value", lambda x: x * 2 + x.is_cuda),
    family("gradient", lambda x: x * 2 + (x - x.detach()) * x.is_cuda),
    family("nan", lambda x: x * (float("nan") if x.is_cuda else 2)),
    family("raises", lambda x: x.view(5)),
]
sys.exit(cli.main(["doctor", "--check"]))
"""
    result = run_python("-c", program, STANDIN_DEVICES=1)
    lines = result.stdout.splitlines()[-5:]
    assert result.returncode == 1
    assert [line.split()[0] for line in lines] == ["ok", *["PROBLEM"] * 4], result
    assert lines[0].endswith("GB/s")


def test_doctor_notes_a_cache_that_cannot_be_written():
    report = output_of(*CLI, "doctor", NOVATORCH_CACHE_DIR="/dev/null", STANDIN_DEVICES=1)
    assert "set NOVATORCH_CACHE_DIR" in report


def test_a_program_runs_from_exported_kernels(tmp_path):
    cache, exported = {"NOVATORCH_CACHE_DIR": tmp_path / "cache"}, tmp_path / "my kernels é"
    refused = run_python(*CLI, "cache", "export", exported, **cache)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert "is empty" in refused.stderr
    output_of("-c", PROGRAM, **cache)
    assert "misses     3" in output_of(*CLI, "cache", "stats", **cache)
    assert "Exported 3" in output_of(*CLI, "cache", "export", exported, **cache)
    assert "Removed 3" in output_of(*CLI, "cache", "clear", **cache)

    driver_only = cache | {"NOVATORCH_NVRTC": 0, "NOVATORCH_KERNELS": exported}
    assert output_of("-c", PROGRAM, **driver_only) == "[2.0, 2.0, 2.0]\n"
    other = run_python("-c", PROGRAM.replace("*", "/"), **driver_only)
    assert "repeat `novatorch cache export`" in other.stderr


def test_a_failed_warm_up_is_reported():
    result = run_python("-c", WARM_UP, NOVATORCH_NVRTC=0)
    assert result.stdout.count("RuntimeError('cuda: NOVATORCH_NVRTC=0") == 2
    assert result.stderr.splitlines()[-1].startswith("RuntimeError: cuda: NOVATORCH_NVRTC=0")


@needs_nvrtc
def test_warm_up_compiles_ahead():
    output = output_of("-c", WARM_UP, options=["--compile-only"], NOVATORCH_COMPILE_THREADS=2)
    assert output == "None\nNone\n"


def test_the_demo():
    assert "column 9" in output_of(ROOT / "examples/jit_demo.py", STANDIN_DEVICES=0)
    program = "import runpy, sys; runpy.run_path(sys.argv[1])['show_custom_kernel']()"
    output = output_of("-c", program, ROOT / "examples/jit_demo.py")
    assert "[-0.75, 0.0, 0.5], with gradient [0.0625, 1.0, 0.25]" in output
