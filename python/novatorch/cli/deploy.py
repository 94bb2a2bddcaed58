"""Bundle an ONNX model's GPU kernels, for machines that have only NVIDIA's driver.

With --arch it needs NVRTC but no GPU. Kernels depend on the inputs' sizes, so name each that the
model is to run at.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from novatorch.cli import CommandError
from novatorch.cli.cache import size_text

# For each compute capability, the numbers of multiprocessors to choose kernels for: those of its
# usual cards, and one that no card is below.
PROCESSORS = {
    75: [8, 40, 68],
    80: [8, 56, 108],
    86: [8, 28, 46, 72, 80],
    89: [8, 24, 58, 76, 128, 142],
    90: [8, 78, 114, 132],
    100: [8, 148],
    120: [8, 48, 84, 170],
}
_MOST_VALUES = 10_000


def _architecture(text: str) -> tuple[int, list[int]]:
    found = re.fullmatch(r"(?:sm_)?(\d+)\.?(\d)a?(?::(\d{1,3}))?", text)
    capability = int(found[1] + found[2]) if found else 0
    if not found or capability not in PROCESSORS:
        known = ", ".join(f"sm_{number}" for number in PROCESSORS)
        raise argparse.ArgumentTypeError(f"got {text!r}; pass one of {known}")
    return capability, [int(found[3])] if found[3] else PROCESSORS[capability]


def _size(text: str) -> tuple[str, list[int]]:
    name, _, listed = text.rpartition("=")
    spans = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part) for part in listed.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if (
        not name
        or len(ranges) < len(spans)
        or not all(ranges)
        or sum(map(len, ranges)) > _MOST_VALUES
    ):
        raise argparse.ArgumentTypeError(
            f"got {text!r}; pass up to {_MOST_VALUES} values, as in batch=1,8,16-32"
        )
    return name, [value for values in ranges for value in values]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument(
        "--arch",
        nargs="+",
        action="extend",
        type=_architecture,
        metavar="ARCH",
        help="such as sm_86, or sm_86:72 for cards with so many multiprocessors; "
        "by default this machine's GPU",
    )
    parser.add_argument(
        "--size",
        nargs="+",
        action="extend",
        type=_size,
        default=[],
        metavar="NAME=VALUES",
        help="the values of a size that may vary, such as batch=1,8,16-32",
    )
    parser.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="safetensors files with an example of the inputs each, in place of --size",
    )
    parser.add_argument(
        "--autocast",
        choices=["float16", "bfloat16"],
        help="the dtype that the program is to run it in",
    )
    parser.add_argument("--out", help="the folder; by default the model's name with .kernels added")


def run(options: argparse.Namespace) -> None:
    """Compiles for each architecture in a process of its own, from an empty cache."""
    folder = Path(options.out or f"{options.model}.kernels")
    job = {
        "path": options.model,
        "folder": str(folder),
        "sizes": dict(options.size),
        "files": options.inputs,
        "autocast": options.autocast,
    }
    for architecture in options.arch or [None]:
        with tempfile.TemporaryDirectory() as cache:
            # The other machine has no vendor's library, so neither may this run.
            settings = {
                "NOVATORCH_CACHE_DIR": cache,
                "NOVATORCH_VENDOR": "0",
                "NOVATORCH_KERNELS": "",
            }
            child = subprocess.run(
                [sys.executable, "-m", "novatorch.cli._bundling"],
                input=json.dumps(job | {"architecture": architecture}),
                env=os.environ | settings,
                stderr=subprocess.PIPE,
                text=True,
                check=False,
            )
        if child.returncode:
            raise CommandError(child.stderr.strip())
    size = size_text(sum(path.stat().st_size for path in folder.iterdir()))
    print(f"{folder} holds {size}. Ship it with the model and a program of this version.")
