"""The names that a checkpoint's pickle may use. Nothing else is imported or called."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import importlib
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from novatorch import _C
from novatorch._compat.stored import MOVED
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch._core._typed_tensors import PREFIXES
from novatorch.nn.parameter import Parameter
from novatorch.serialization import classes, rebuilding

_added: dict[str, Any] = {}


def _by_name(items: Iterable[Any]) -> dict[str, Any]:
    pairs = (item if isinstance(item, tuple) else (item, None) for item in items)
    return {name or f"{item.__module__}.{item.__qualname__}": item for item, name in pairs}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` call these classes and functions. An item may be (object, its name in files)."""
    _added.update(_by_name(safe_globals))


def get_safe_globals() -> list[Any]:
    """What add_safe_globals has added."""
    return list(_added.values())


def clear_safe_globals() -> None:
    """Undoes add_safe_globals."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """add_safe_globals for the length of a `with` block."""
    outer = dict(_added)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _added.clear()
        _added.update(outer)


def _bytes(text: str, encoding: str) -> bytes:
    """Protocol 2 writes bytes as Latin-1 text. Looking up another codec would import a module."""
    return str.encode(text, "latin1")


_CONSTANTS = (
    *_types.DTYPES.values(),
    _types.strided,
    _types.channels_last,
    _types.channels_last_3d,
    _types.contiguous_format,
    _types.preserve_format,
)
_PLAIN_TYPES = (
    *(set, frozenset, complex, bytes, bytearray, slice, range, list, dict, int, float, bool),
    *(collections.OrderedDict, collections.Counter, collections.defaultdict),
)
# Any checkpoint may call the first, and refer to the second.
_FUNCTIONS: dict[str, Any] = {
    **rebuilding.FUNCTIONS,
    **_by_name(_PLAIN_TYPES),
    "_codecs.encode": _bytes,
    "torch.Size": _C.Size,
    "torch.device": _types.device,
}
_VALUES: dict[str, Any] = {
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.torch_version.TorchVersion": str,
    # A class of storage only says what dtype the bytes have.
    "torch.storage.UntypedStorage": _types.DTYPES["uint8"],
    **{f"torch.{prefix}Storage": _types.DTYPES[name] for name, prefix in PREFIXES.items()},
    **{repr(constant): constant for constant in _CONSTANTS},
}
_OUR_PATH, _OTHER_PATH = ("PosixPath", "WindowsPath")[:: -1 if sys.platform == "win32" else 1]
# With weights_only=False it may also call these, by module, which only build data.
_DATA_BUILDERS = {
    "argparse": "Namespace",
    "array": "array _array_reconstructor",
    "builtins": "Ellipsis",
    "collections": "deque ChainMap UserDict UserList",
    "datetime": "date time datetime timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "novatorch": "Generator",
    "numpy": "dtype",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.ma": "MaskedArray",
    "numpy.ma.core": "_mareconstruct",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64 PCG64DXSM",
    "numpy.random._philox": "Philox",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random._sfc64": "SFC64",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "pathlib": f"{_OUR_PATH} PurePosixPath PureWindowsPath",
    "random": "Random",
    "re": "_compile",
    "types": "SimpleNamespace",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_OLD_MODULES = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}
_OTHER_NAMES = {
    ("builtins", "long"): ("builtins", "int"),
    ("builtins", "unicode"): ("builtins", "str"),
    ("builtins", "xrange"): ("builtins", "range"),
    ("pathlib", _OTHER_PATH): ("pathlib", f"Pure{_OTHER_PATH}"),
    ("torch._C", "Generator"): ("novatorch", "Generator"),
}


# What PyTorch pickles of these differs from what our classes of the same names hold.
_FOREIGN_OBJECTS = re.compile(
    r"torch\.optim\.|torch\.nn\.modules\.\w+\.(Lazy|Parameter)|torchvision\.models\."
    r"(?!(alexnet|convnext|efficientnet|mobilenetv[23]|resnet|vgg)\.)"
)


def _our_name(module: str, name: str) -> tuple[str, str]:
    """Where something that PyTorch or an earlier release pickled is here."""
    if place := MOVED.get(module, {}).get(name):
        module, _, name = place.partition(":")
    if module.startswith("torch.nn.modules."):
        return "novatorch.nn", "Linear" if name == "NonDynamicallyQuantizableLinear" else name
    if module in ("torch.nn.functional", "torch._C._nn"):
        return "novatorch.nn.functional", name
    if module.startswith(("torchvision.models.", "torchvision.ops.")):
        return module.replace("torchvision", "novatorch.vision", 1), name
    return module, name


def _is_numpy_type(found: Any) -> bool:
    numpy = sys.modules.get("numpy") if isinstance(found, type) else None
    return bool(numpy and (found is numpy.ndarray or issubclass(found, numpy.generic)))


class Names:
    """Resolves the names of one checkpoint, and knows which of the results it may call."""

    def __init__(self, weights_only: bool) -> None:
        self._weights_only = weights_only
        self._callable: dict[int, Any] = {}

    def _to_call(self, function: Any) -> Any:
        return self._callable.setdefault(id(function), function)

    def resolve(self, module: str, name: str) -> Any:
        """What a name in a pickle stands for, if it is allowed."""
        written = f"{module}.{name}"
        module = _OLD_MODULES.get(module, module)
        module, name = _OTHER_NAMES.get((module, name), (module, name))
        path = f"{module}.{name}"
        if path in _VALUES:
            return _VALUES[path]
        for table in _FUNCTIONS, _added:
            if path in table or written in table:
                return self._to_call(table.get(path, table.get(written)))
        if _FOREIGN_OBJECTS.match(path):
            raise pickle.UnpicklingError(
                f"load: the file holds a whole PyTorch object ({path}); save its state_dict() "
                "instead"
            )
        found = self._beyond_weights(*_our_name(module, name))
        if found is not None and not self._weights_only:
            return found
        cure = "" if found is None else "pass weights_only=False, or "
        raise pickle.UnpicklingError(
            f"load: the file asks for {path}, and loading never runs a file's code. If you trust "
            f"that name, {cure}allow it with novatorch.serialization.add_safe_globals([{name}])"
        )

    def _beyond_weights(self, module: str, name: str) -> Any:
        if name in _DATA_BUILDERS.get(module, "").split():
            return self._to_call(getattr(importlib.import_module(module), name))
        if (module, name) == ("builtins", "getattr"):
            return self._to_call(self._attribute)
        if module == "numpy":
            importlib.import_module(module)
        found = classes.find_imported(module, name)
        return found if classes.may_refer_to(found) or _is_numpy_type(found) else None

    def _attribute(self, owner: Any, name: str) -> Any:
        if owner is classes.find_imported("zoneinfo", "ZoneInfo") and name == "_unpickle":
            return self._to_call(lambda key, from_cache: owner(key))
        return classes.attribute(owner, name)

    def checked_function(self, function: Any, arguments: Iterable[Any]) -> Any:
        """What to call where the pickle asks for this call. It raises if that could run code."""
        if isinstance(function, enum.EnumMeta):
            return function  # which looks the value up
        if isinstance(function, type) and issubclass(function, dict) and not arguments:
            return (
                function if id(function) in self._callable else lambda: function.__new__(function)
            )
        only_stores = function in (collections.defaultdict, functools.partial, self._attribute)
        is_trusted = function in _added.values() or function in rebuilding.FUNCTIONS.values()
        passed = () if only_stores or is_trusted else arguments
        for item in function, *filter(callable, passed):
            if id(item) not in self._callable and (item is function or not _is_numpy_type(item)):
                raise pickle.UnpicklingError(
                    f"load: the file asks to call {item!r:.200}, and loading never runs a file's "
                    "code. If you trust it, allow it with novatorch.serialization.add_safe_globals"
                )
        return function
