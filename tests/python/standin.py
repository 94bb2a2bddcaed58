"""Runs Python in a new process that sees the stand-in driver of tests/standin."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import novatorch

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77

needs_nvrtc = pytest.mark.skipif(
    not novatorch.get_driver_requirements().nvrtc_version, reason="needs NVRTC"
)


def run_python(*arguments, options=(), **environment):
    """`options` go to tests/standin/run. `environment` overrides what that sets."""
    settings = [f"{name}={value}" for name, value in environment.items()]
    command = [ROOT / "tests/standin/run", *options, "env", *settings, sys.executable, *arguments]
    # The tests themselves may be running under the stand-in.
    inherited = {name: value for name, value in os.environ.items() if name != "NOVATORCH_NVRTC"}
    result = subprocess.run(command, env=inherited, capture_output=True, text=True, check=False)
    if result.returncode == SKIPPED:
        pytest.skip(result.stderr.strip())
    return result


def output_of(*arguments, **keywords):
    """The standard output of such a process, which must succeed."""
    result = run_python(*arguments, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
