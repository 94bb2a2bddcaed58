"""Add the public C and Python names to tests/python/public_names.txt. It never removes one."""

import importlib
import os
import pkgutil
import re
import shlex
import subprocess
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import novatorch

ROOT = Path(__file__).resolve().parents[1]
LIST = ROOT / "tests/python/public_names.txt"
HEADER = "# Names that programs may rely on. tools/public_names.py adds new ones.\n"
# The interface of the first two is the command line.
INTERNAL = ("novatorch.cli", "novatorch.dashboard", "novatorch.serialization.limits")

Names = dict[str, set[str]]  # by owner: "C", a module or a class


def read_list() -> Names:
    sections = re.findall(r"^(\S+):\n((?: .*\n)+)", LIST.read_text(), re.MULTILINE)
    return {owner: set(names.split()) for owner, names in sections}


def c_names() -> set[str]:
    """Functions, types, constants and macros."""
    command = [*shlex.split(os.environ.get("CC", "cc")), "-E", "-P", "-Iinclude"]
    code, macros = (
        subprocess.check_output([*command, *more, "include/novatorch/novatorch.h"], cwd=ROOT)
        for more in ([], ["-dM"])
    )
    names = re.findall(r"\b(?:nt|NT)_\w+", code.decode())
    return {*names, *re.findall(r"#define ((?:nt|NT)_\w+)", macros.decode())}


def origin(value: object) -> str:
    return (value.__name__ if isinstance(value, ModuleType) else None) or str(
        getattr(value, "__module__", None) or ""
    )


def offered(module: ModuleType) -> set[str]:
    """Its `__all__`, or else what it defines and, in a package, what it gathers from ours."""
    if hasattr(module, "__all__") and module is not novatorch:
        names = set(module.__all__)
    elif hasattr(module, "__path__"):
        names = {
            name
            for name, value in vars(module).items()
            if (origin(value) or "novatorch").startswith("novatorch")
            and not isinstance(value, ModuleType)
        }
    else:
        names = {name for name, value in vars(module).items() if origin(value) == module.__name__}
    return {name for name in names if not name.startswith("_")}


def namespaces(package: ModuleType) -> Iterator[ModuleType]:
    """A file whose names its package gathers is only where they are written, and may move."""
    yield package
    gathered = [id(getattr(package, name)) for name in offered(package)]
    for _, name, is_package in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if "._" in name or name in INTERNAL:
            continue
        try:
            module = importlib.import_module(name)
        except ImportError:  # it needs an extra
            continue
        shared = [own for own in offered(module) if id(getattr(module, own)) in gathered]
        if is_package and name != "novatorch.nn.modules":
            yield from namespaces(module)
        elif package is novatorch or not shared or name.endswith(".functional"):
            yield module


def python_names() -> Names:
    names: Names = {}
    classes: dict[type, str] = {}
    for module in namespaces(novatorch):
        names[module.__name__] = offered(module)
        for name in sorted(offered(module)):
            if isinstance(value := getattr(module, name), type):
                classes.setdefault(value, f"{module.__name__}.{name}")
    for cls, owner in classes.items():
        foreign = [base for base in cls.__mro__ if not origin(base).startswith("novatorch")]
        covered = [base for base in cls.__mro__[1:] if base in classes]
        members = set(dir(cls)).difference(*map(dir, foreign + covered))
        names[owner] = {name for name in members if not name.startswith("_")}
    return names


def main() -> None:
    listed = read_list() if LIST.exists() else {}
    for owner, names in {"C": c_names(), **python_names()}.items():
        listed.setdefault(owner, set()).update(names)
    wrap = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="  ").fill
    sections = (
        f"{owner}:\n{wrap(' '.join(sorted(names)))}\n"
        for owner, names in sorted(listed.items())
        if names
    )
    LIST.write_text(HEADER + "".join(sections))


if __name__ == "__main__":
    main()
