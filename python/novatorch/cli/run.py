"""Run a PyTorch program unmodified, with `torch` standing for novatorch.

What follows `run` is Python's own command line: a script and its arguments, or -m MODULE, and so
on. `torchvision` stands for novatorch.vision. An installed PyTorch is not loaded, here or in the
Python processes that the program starts. With --nproc it runs as that many ranks.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from novatorch import _C
from novatorch.cli._foreground import become

ALIASES = Path(__file__).resolve().parents[1] / "_compat" / "path"


_SWITCHES = "--compile", "--no-python", "-h", "--help"
_OPTIONS = "--nproc", "--nnodes", "--node-rank", "--master-addr", "--master-port"


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse


def count_own_words(words: list[str]) -> int:
    """How many of the words after `run` are ours. The rest belong to another program."""
    count = 0
    while count < len(words) and words[count].partition("=")[0] in _SWITCHES + _OPTIONS:
        count += 2 if words[count] in _OPTIONS else 1
    return count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] SCRIPT [ARGS]\n       %(prog)s [OPTIONS] -m MODULE [ARGS]"
    add = parser.add_argument
    add("--compile", action="store_true", help="compile each outermost module")
    add("--nproc", type=_number(1, 1024), metavar="N", help="start N ranks on this machine")
    add("--nnodes", type=_number(1, 8192), default=1, metavar="N", help="machines in the job")
    add("--node-rank", type=_number(0, 8191), default=0, metavar="N", help="this one's number")
    add("--master-addr", metavar="HOST", help="the address of node 0")
    add("--master-port", type=_number(1, 65534), metavar="PORT", help="it uses this and the next")
    add("--no-python", action="store_true", help="SCRIPT is a program of its own, such as one in C")
    parser.add_argument("command_line", nargs="+", metavar="SCRIPT", help=argparse.SUPPRESS)


def _ranks_by_pytorchs_names() -> dict[str, str]:
    """Under mpirun or srun, the variables that programs written for torchrun read."""
    if _C._world_size() == 1:
        return {}
    # Programs pass LOCAL_RANK to set_device, so it must name a GPU that this rank can see.
    rank, size, local_rank = _C._world_rank(), _C._world_size(), _C._local_gpu()
    return {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": str(local_rank)}


def aliasing_environment() -> dict[str, str]:
    """This process's variables, so changed that `import torch` gives novatorch."""
    search_path = [str(ALIASES), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}


def run(arguments: argparse.Namespace) -> int:
    """Become Python, so that `__main__`, signals and the exit status are all as they would be."""
    environment = _ranks_by_pytorchs_names() | aliasing_environment()
    if arguments.compile:
        environment["NOVATORCH_COMPILE"] = "1"
    command = [*([] if arguments.no_python else [sys.executable]), *arguments.command_line]
    if arguments.nproc or arguments.nnodes > 1 or arguments.no_python:
        from novatorch.cli._launch import Job, launch  # here, so that one process starts sooner

        place = arguments.nnodes, arguments.node_rank, arguments.master_addr, arguments.master_port
        wheel_mpi = Path(sys.prefix, "lib", "libmpi.so.12")
        if arguments.no_python and wheel_mpi.exists():  # a C program knows no Python environment
            environment.setdefault("NOVATORCH_MPI", str(wheel_mpi))
        return launch(Job(arguments.nproc or 1, *place), command, environment)
    return become(command, environment)
