"""Show what was found on this machine, try it, and say how to fix what is missing."""

from __future__ import annotations

import argparse
import os
import platform
import tempfile
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import novatorch
from novatorch import _C
from novatorch.cli.cache import NO_FOLDER, size_text
from novatorch.cuda import kernel_cache
from novatorch.cuda.compatibility import installation, version_pair

# A note is about something that only costs speed. A problem makes the command fail.
OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"


class Finding(NamedTuple):
    """One line of the report."""

    verdict: str
    subject: str
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="also compare each family of kernels with the CPU, and time it, on the current GPU",
    )


def _version_text(version: int) -> str:
    return "{}.{}".format(*version_pair(version))


def _try_device(device: str) -> Finding:
    """A matmul, a pointwise op, a sum and their gradients, against values known on paper."""
    subject = f"check {device}"
    try:
        x = novatorch.full((64, 32), 0.5, device=device, requires_grad=True)
        total = (x @ x.t()).relu().sum()
        total.backward()
        assert x.grad is not None
        got = (total.item(), x.grad.min().item(), x.grad.max().item())
    except RuntimeError as error:
        return Finding(PROBLEM, subject, str(error))
    wanted = (64 * 64 * 8.0, 64.0, 64.0)
    if got != wanted:
        return Finding(PROBLEM, subject, f"got {got} in place of {wanted}; please report this")
    return Finding(OK, subject, "a matmul and its gradient are right")


def _cpu() -> Iterator[Finding]:
    yield Finding(OK, "CPU", f"{platform.machine()}, {novatorch.get_num_threads()} threads")
    if _C._has_blas():
        yield Finding(OK, "BLAS", "OpenBLAS")
    elif os.environ.get("NOVATORCH_BLAS") == "0":
        yield Finding(NOTE, "BLAS", "turned off by NOVATORCH_BLAS=0")
    else:
        yield Finding(
            NOTE,
            "BLAS",
            "not found, so our own kernel runs; `pip install scipy-openblas32` adds it",
        )
    yield _try_device("cpu")


def _libraries() -> Iterator[Finding]:
    found = installation()
    if not found.driver_problem:
        yield Finding(OK, "driver", f"runs CUDA {_version_text(found.driver_version)}")
    if found.nvrtc_version:
        yield Finding(OK, "NVRTC", f"{_version_text(found.nvrtc_version)}, {found.nvrtc_path}")
    elif found.exported_kernels:
        yield Finding(NOTE, "NVRTC", f"only exported kernels can run: {found.nvrtc_problem}")
    if found.exported_kernels:
        yield Finding(OK, "exported", found.exported_kernels)
    if found.driver_problem:
        return
    major = 13 if found.driver_version >= 13000 else 12
    for name, find, consequence, extra in (
        ("cuBLASLt", _C._cublaslt_path, "our own kernels run", f"cuda{major}"),
        ("cuSOLVER", _C._cusolver_path, "the host factorises large matrices", f"math{major}"),
    ):
        if os.environ.get("NOVATORCH_VENDOR") == "0":
            yield Finding(NOTE, name, "turned off by NOVATORCH_VENDOR=0")
        elif path := find():
            yield Finding(OK, name, path)
        else:
            cure = f'`pip install "novatorch[{extra}]"` adds it'
            yield Finding(NOTE, name, f"not found, so {consequence}; {cure}")


def _gpu(index: int) -> Iterator[Finding]:
    device = f"cuda:{index}"
    try:
        card = novatorch.cuda.get_device_properties(device)
        architecture = novatorch.cuda.get_recommended_arch(device)
    except RuntimeError as error:
        yield Finding(PROBLEM, device, str(error))
        return
    memory = size_text(card.total_memory)
    yield Finding(
        OK,
        device,
        f"{card.name}, capability {card.major}.{card.minor}, {memory}, kernels for {architecture}",
    )
    # An export need not hold the kernels of this check, and loading the probe has shown it to fit.
    if installation().nvrtc_version:
        yield _try_device(device)


def _gpus() -> Iterator[Finding]:
    count, problem = _C._cuda_device_count(), _C._cuda_problem()
    if not count and not problem:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        yield Finding(
            NOTE, "GPU", f"no NVIDIA GPU was found{setting}, so everything runs on the CPU"
        )
    yield from _libraries()
    if problem:
        yield Finding(PROBLEM, "GPU", problem)
    for index in range(count):
        yield from _gpu(index)


def _kernels() -> Iterator[Finding]:
    from novatorch.cli import _families

    if not novatorch.cuda.is_available() or not installation().nvrtc_version:
        yield Finding(PROBLEM, "kernels", "--check needs a GPU and NVRTC")
        return
    has_bfloat16 = novatorch.cuda.is_bf16_supported()
    for family in _families.families(novatorch.bfloat16 if has_bfloat16 else novatorch.float16):
        text = f"{str(family.dtype).rpartition('.')[2]:<10}"
        try:
            error = _families.error_of(family, "cuda")
            text += f"{error:.0e} from the CPU"
            if error <= _families.TOLERANCES[family.dtype]:
                yield Finding(OK, family.name, f"{text}{_families.speed_of(family, 'cuda'):>16}")
            else:
                yield Finding(PROBLEM, family.name, f"{text}, which is wrong; please report this")
        except novatorch.OutOfMemoryError:
            yield Finding(NOTE, family.name, f"{text}; too little memory is free to time it")
        except RuntimeError as failure:
            yield Finding(PROBLEM, family.name, f"{text} {failure}")


def _cache() -> Finding:
    stats = kernel_cache.stats()
    if not stats.folder:
        return Finding(NOTE, "cache", NO_FOLDER)
    try:
        os.makedirs(stats.folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=stats.folder, buffering=0) as file:
            file.write(b".")
    except OSError as error:
        cure = "set NOVATORCH_CACHE_DIR to a folder that can be written, to keep compiled kernels"
        return Finding(NOTE, "cache", f"{stats.folder}: {error.strerror}; {cure}")
    return Finding(
        OK, "cache", f"{stats.folder}, {stats.entries} kernels, {size_text(stats.bytes)}"
    )


def _findings(checks_kernels: bool) -> Iterator[Finding]:
    yield Finding(OK, "novatorch", f"{novatorch.__version__} on Python {platform.python_version()}")
    yield from _cpu()
    yield from _gpus()
    yield _cache()
    if checks_kernels:
        yield from _kernels()


def run(options: argparse.Namespace) -> int:
    """Prints the report. The exit status is 1 if there is a problem."""
    problems = 0
    for finding in _findings(options.check):
        head = f"{finding.verdict:<8}{finding.subject:<14}"
        print(head + textwrap.indent(finding.text, " " * len(head)).lstrip(), flush=True)
        problems += finding.verdict == PROBLEM
    return 1 if problems else 0
