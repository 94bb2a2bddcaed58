"""Answers for a name that a module of ours does not define: the table's entry, or a clear error."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_LEAST_LIKENESS = 0.8  # enough for a slip of the finger, and too much for `exp` and `export`


class _Moved(str):
    """The present place of a name that old pickles hold. It is imported when it is needed."""


@cache
def _rows() -> dict[str, dict[str, Any]]:
    """The table by the modules' full names, with a row for each package on the way to one."""
    table = importlib.import_module("novatorch._compat.table").TABLE
    rows: dict[str, dict[str, Any]] = {}
    for path, row in table.items():
        name = f"novatorch.{path}".rstrip(".")
        rows[name] = row
        while name := name.rpartition(".")[0]:
            rows.setdefault(name, {})
    for name, row in importlib.import_module("novatorch._compat.stored").MOVED.items():
        rows[name] = rows.get(name, {}) | {key: _Moved(place) for key, place in row.items()}
    return rows


def _entry(module: str, name: str) -> Any:
    from novatorch._compat import placeholder

    value = _rows()[module][name]
    if isinstance(value, _Moved):
        import pkgutil

        return pkgutil.resolve_name(value)
    return placeholder.make(module, name) if value is placeholder.Placeholder else value


class _TableModules:
    """Makes the modules of the table that have no file.

    It goes before Python's own finders, which would take the folder that an older release left
    behind for an empty package.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("novatorch."):
            return None
        found = PathFinder.find_spec(name, path)
        if (found is None or found.origin is None) and name in _rows():
            return ModuleSpec(name, _TableModules, is_package=True)  # type: ignore[arg-type]
        return found

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        name = module.__name__
        vars(module).update({key: _entry(name, key) for key in _rows()[name]})
        _answer_in(module)


@cache
def submodules(package: str) -> frozenset[str]:
    """The names of the modules in a package that is loaded, be they files or rows of the table."""
    import pkgutil

    files = pkgutil.iter_modules(vars(sys.modules[package]).get("__path__", ()))
    rows = (name.rpartition(".") for name in _rows())
    return frozenset(
        [*(file.name for file in files), *(last for parent, _, last in rows if parent == package)]
    )


def _is_offered(value: object) -> bool:
    """False for what a module only imported for its own use."""
    origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return origin is None or origin.startswith("novatorch")


@lru_cache  # programs probe for the same name again and again
def describe(parent: str, name: str) -> str:
    """Says that the module `parent` lacks the name, and which of its own may have been meant."""
    import difflib
    import re

    def likeness(other: str) -> tuple[float, ...]:
        """Case only settles a tie."""
        pairs = (name.lower(), other.lower()), (name, other)
        return tuple(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    contents = list(vars(sys.modules[parent]).items())
    known = [*(key for key, value in contents if _is_offered(value)), *sorted(submodules(parent))]
    # A name with other digits, such as uint16 for uint1, is something else.
    digits = re.findall(r"\d", name)
    peers = (key for key in known if key[0] != "_" and re.findall(r"\d", key) == digits)
    nearest = max(peers, key=likeness, default="")
    message = f"novatorch does not have {parent}.{name}, even if PyTorch does."
    if likeness(nearest)[0] < _LEAST_LIKENESS:
        return message
    return f"{message} The nearest name that it has is {parent}.{nearest}."


def _answer_in(module: ModuleType) -> None:
    own: Callable[[str], Any] | None = vars(module).get("__getattr__")
    parent = module.__name__

    def __getattr__(name: str) -> Any:
        try:
            if own:
                return own(name)
        except AttributeError:
            pass
        plain = f"module {parent!r} has no attribute {name!r}"
        if name.startswith("__"):  # Python itself asks for these
            raise AttributeError(plain)
        if name in _rows().get(parent, ()):
            return vars(module).setdefault(name, _entry(parent, name))
        if name not in submodules(parent):
            raise AttributeError(f"{plain}: {describe(parent, name)}")
        # Importing PyTorch loads most of its modules, and programs rely on that.
        try:
            submodule = importlib.import_module(f"{parent}.{name}")
        except ImportError as error:
            raise AttributeError(f"{plain}: {error}") from error
        answer_for_missing_names()
        return submodule

    vars(module)["__getattr__"] = __getattr__


def answer_in(name: str) -> None:
    """For a module that `pickle` may import and ask at once for a name that has moved."""
    _answer_in(sys.modules[name])


def answer_for_missing_names() -> None:
    """Gives these answers to `_C` and to each public module of the package that is loaded."""
    if _TableModules not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _TableModules)
    for name, module in list(sys.modules.items()):
        is_public = name.partition(".")[0] == "novatorch" and "._" not in name
        if is_public or name == "novatorch._C":
            answers = vars(module).get("__getattr__")
            if getattr(answers, "__module__", None) != __name__:
                _answer_in(module)
