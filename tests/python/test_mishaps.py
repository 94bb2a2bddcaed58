"""Ctrl-C, fatal errors, lack of memory, exit and PyTorch's company: see mishaps.py."""

import subprocess
import sys
from pathlib import Path

import pytest

import novatorch

PROGRAMS = Path(__file__).with_name("mishaps.py")
ON_A_GPU = [
    "ctrl_c_in_a_wait",
    "ctrl_c_in_a_compile",
    "own_handler_runs_after_the_wait",
    "fatal_error",
    "out_of_memory",
    "exit_with_everything_alive",
]


def assert_silent_success(*arguments):
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=300
    )
    complaints = [line for line in result.stderr.splitlines() if "stand-in driver" not in line]
    assert result.returncode == 0 and not complaints, result.stderr


@pytest.mark.parametrize("name", ON_A_GPU)
def test_on_a_gpu(name, gpu, monkeypatch, request):
    if name == "out_of_memory":
        request.getfixturevalue("most_of_the_gpu")
    monkeypatch.setenv("NOVATORCH_COMPILE_THREADS", "2")
    monkeypatch.setenv("STANDIN_MEMORY_MB", "256")
    assert_silent_success(PROGRAMS, name)


def test_exit_is_silent_with_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    about_fork = "ignore:This process:DeprecationWarning"  # from Python 3.12 on, as workers start
    assert_silent_success("-X", "dev", "-W", about_fork, PROGRAMS, "exit_with_everything_alive")


@pytest.mark.parametrize("first", ["torch", "novatorch"])
def test_either_may_be_imported_first(first, torch):
    start = f"import {first}, runpy; runpy.run_path({str(PROGRAMS)!r})['beside_pytorch']()"
    assert_silent_success("-c", start)


def test_each_allocation_of_the_interpreter_may_fail():
    pytest.importorskip("_testcapi")
    assert_silent_success(PROGRAMS, "python_runs_out_of_memory")


def test_lack_of_host_memory_gives_the_sizes():
    with pytest.raises(novatorch.OutOfMemoryError, match=r"allocate 1048576.00 GiB on cpu, where"):
        novatorch.empty(1 << 48, device="cpu")
    assert novatorch.ones(3, device="cpu").sum().item() == 3
