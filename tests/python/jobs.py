"""Starts rank_programs.py as a job, and reads what its ranks print."""

import ctypes.util
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = str(Path(__file__).with_name("rank_programs.py"))
RUN = [sys.executable, "-m", "novatorch", "run"]
MPIEXEC = Path(sys.prefix, "bin", "mpiexec")
LOOPBACK = "0100007F"

needs_mpi = pytest.mark.skipif(
    not MPIEXEC.exists() and not ctypes.util.find_library("mpich"),
    reason="needs MPI: pip install mpich",
)


def run(*command, **options):
    """It returns only when every process that inherited the output has ended."""
    job = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    if "found no libnccl" in job.stderr:
        pytest.skip("needs NCCL")
    return job


def assert_passed(job, ranks, programs):
    assert job.returncode == 0, job.stderr
    passed = {line for line in job.stdout.splitlines() if " passed " in line}
    assert passed == {f"rank {rank} passed {name}" for rank in range(ranks) for name in programs}


def listeners(job):
    return {line.split()[-1] for line in job.stdout.splitlines() if line.startswith("listens on")}
