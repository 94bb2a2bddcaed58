"""Add the names that programs may rely on to tests/python/public_names.txt. It never removes one.

They are those that the manual or an example shows, and those that PyTorch or torchvision has in
the same place. Any other name may change. It needs both of these libraries installed.
"""

import contextlib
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
HEADER = "# The names of the manual and of PyTorch. tools/public_names.py adds new ones.\n"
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
    # A class that the top level repeats is listed where PyTorch has it.
    for module in sorted(namespaces(novatorch), key=lambda module: module is novatorch):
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


def shown_words(root: Path) -> set[str]:
    """The words in the manual's code, and in the examples."""
    pages = (path.read_text("utf-8") for path in (root / "README.md", *root.glob("docs/*.md")))
    code = [piece for page in pages for piece in re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL)]
    code += [
        path.read_text("utf-8") for end in ("c", "py") for path in root.glob(f"examples/**/*.{end}")
    ]
    return set(re.findall(r"\w+", " ".join(code)))


def promised(owner: str, names: set[str], shown: set[str]) -> set[str]:
    """Those of the owner's names that are shown, or that its counterpart in PyTorch has too."""
    if owner == "C":
        return names & shown
    if owner == "novatorch":  # the manual says that layers and optimizers stand here too
        shown = {*shown, *offered(novatorch.nn), *offered(novatorch.optim)}
    theirs = owner.replace("novatorch.vision", "torchvision").replace("novatorch", "torch")
    importlib.import_module(theirs.partition(".")[0])  # it must not be missing in silence
    with contextlib.suppress(ImportError, AttributeError):
        return names & {*shown, *dir(pkgutil.resolve_name(theirs))}
    return names & shown


def main() -> None:
    listed = read_list() if LIST.exists() else {}
    shown = shown_words(ROOT)
    for owner, names in {"C": c_names(), **python_names()}.items():
        listed.setdefault(owner, set()).update(promised(owner, names, shown))
    write_list(listed)


def write_list(listed: Names) -> None:
    wrap = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="  ").fill
    sections = (
        f"{owner}:\n{wrap(' '.join(sorted(names)))}\n"
        for owner, names in sorted(listed.items())
        if names
    )
    LIST.write_text(HEADER + "".join(sections))


if __name__ == "__main__":
    main()
