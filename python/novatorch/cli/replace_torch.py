"""Make `torch` and `torchvision` stand for novatorch in this Python environment.

It installs two small distributions with those names, so that plain `python` finds them and pip
fetches no PyTorch for the libraries that require it. `pip uninstall torch torchvision` undoes it.
"""

from __future__ import annotations

import argparse
import csv
import importlib.metadata
import os
import shlex
import shutil
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

from novatorch._compat.alias import PACKAGES
from novatorch.cli import CommandError
from novatorch.cli.run import ALIASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _refuse_another(package: str) -> None:
    folders = [folder for folder in sys.path if Path(folder) != ALIASES]
    found = list(importlib.metadata.distributions(name=package, path=folders))
    for other in found:
        if not other.version.endswith("+novatorch"):
            raise CommandError(
                f"{package} {other.version} is installed in {other.locate_file('')}. Remove it "
                "with `pip uninstall torch torchvision`, use a new environment, or start your "
                "program with `novatorch run`"
            )
    # A package without metadata would hide ours. A mere folder of that name would not.
    spec = PathFinder.find_spec(package, folders)
    if spec and spec.origin and not (found and spec.submodule_search_locations is None):
        raise CommandError(f"`import {package}` finds {spec.origin}; remove or rename that first")


def _write_torchrun() -> Path:
    script = Path(sysconfig.get_path("scripts"), "torchrun")
    if sys.platform == "win32":
        python, script = sys.executable, script.with_suffix(".cmd")
        if Path(python).drive == script.drive:  # cmd's code page may lack the user's name
            python = f"%~dp0{os.path.relpath(python, script.parent)}"
        script.write_text(f'@"{python}" -m torch.distributed.run %*\n', "oem")
        return script
    python = shlex.quote(sys.executable)
    script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {python} -m torch.distributed.run "$@"\n'))
    script.chmod(0o755)
    return script


def _install(package: str, site: Path) -> None:
    """Copies the module and its metadata, and lists the files for `pip uninstall`."""
    for earlier in site.glob(f"{package}-*+novatorch.dist-info"):
        shutil.rmtree(earlier)
    metadata = site / f"{package}-{PACKAGES[package][1]}+novatorch.dist-info"
    metadata.mkdir()
    for source, target in ("PKG-INFO", "METADATA"), ("top_level.txt", "top_level.txt"):
        shutil.copyfile(ALIASES / f"{package}.egg-info" / source, metadata / target)
    (metadata / "INSTALLER").write_text("novatorch\n")
    (metadata / "WHEEL").write_text(
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    module = shutil.copyfile(ALIASES / f"{package}.py", site / f"{package}.py")
    files = [module, *metadata.iterdir(), metadata / "RECORD"]
    if package == "torch":
        files.append(_write_torchrun())
    with open(metadata / "RECORD", "w", newline="", encoding="utf-8") as record:
        csv.writer(record).writerows((os.path.relpath(file, site), "", "") for file in files)


def run(arguments: argparse.Namespace) -> None:
    site = Path(sysconfig.get_path("purelib"))
    for package in PACKAGES:
        _refuse_another(package)
    try:
        for package in PACKAGES:
            _install(package, site)
    except OSError as error:
        raise CommandError(
            f"cannot write {error.filename} ({error.strerror}); use a virtual environment"
        ) from None
    print(f"In {sys.prefix}, `torch` and `torchvision` now stand for novatorch.")
    print("`pip uninstall torch torchvision` undoes this.")
