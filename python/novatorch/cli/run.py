"""Run a PyTorch program unmodified, with `torch` standing for novatorch.

What follows `run` is Python's own command line: a script and its arguments, or -m MODULE, and so
on. `torchvision` stands for novatorch.vision. An installed PyTorch is not loaded, here or in the
Python processes that the program starts.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

ALIASES = Path(__file__).resolve().parents[1] / "_aliases" / "path"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT [ARGS]\n       %(prog)s -m MODULE [ARGS]"
    parser.add_argument("command_line", nargs="+", metavar="SCRIPT", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    """Become Python, so that `__main__`, signals and the exit status are all as they would be."""
    search_path = [str(ALIASES), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}
    command = [sys.executable, *arguments.command_line]
    if os.name == "nt":  # there exec starts another process and returns to the shell at once
        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)
