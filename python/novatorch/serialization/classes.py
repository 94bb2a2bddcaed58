"""Which classes and functions a checkpoint may refer to with `weights_only=False`.

Loading calls none of them. An instance is made without its constructor and given its attributes,
and a function is only stored, as a layer's activation is.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import importlib
import sys
import types
from typing import Any

import novatorch
from novatorch._core._tensor import Tensor
from novatorch.nn.modules.module import Module

# The objects of these hold tensors and settings, and act on nothing else.
_OUR_PACKAGES = tuple(
    f"novatorch.{name}."
    for name in (
        *("amp", "distributions", "gpt", "nn", "optim", "quant", "vision.models", "vision.ops"),
        *("vision.transforms", "utils.hooks", "utils.data", "storage"),
    )
)
_RECORD_BASES = object, tuple, list, dict, str, collections.OrderedDict
# Python calls any other special method by itself: on `del`, a lookup, a loop or a hash.
_PASSIVE_METHODS = {
    f"__{name}__"
    for name in (
        *("init", "post_init", "init_subclass", "class_getitem", "call", "repr", "str"),
        *("eq", "ne", "lt", "le", "gt", "ge", "getstate", "getnewargs", "replace", "annotate_func"),
    )
}
_ATTRIBUTE_METHODS = {"__getattr__", "__setattr__", "__delattr__"}


def find_imported(module: str, name: str) -> Any:
    """The object of that name, if the program has imported it or it is ours. Otherwise None."""
    if f"{module}.".startswith(_OUR_PACKAGES) and module not in sys.modules:
        try:
            importlib.import_module(module)
        except ImportError:
            return None
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _is_passive(cls: type, base: type) -> bool:
    """Whether this base of `cls` adds no method that runs unless the program calls it."""
    harmless = set(_PASSIVE_METHODS)
    if dataclasses.is_dataclass(base) and base.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        harmless |= {"__hash__", "__setattr__", "__delattr__", "__setstate__"}
    if "_fields" in vars(base):
        harmless.add("__new__")  # of a named tuple
    if issubclass(cls, dict):
        harmless |= _ATTRIBUTE_METHODS  # config.rate for config["rate"]
    return all(
        name in harmless or not (callable(member) or isinstance(member, classmethod))
        for name, member in vars(base).items()
        if name.startswith("__") and name.endswith("__")
    )


def _is_record(cls: type) -> bool:
    """A dataclass, a named tuple or a class as plain, whose instances only hold their fields."""
    return all(
        base in _RECORD_BASES
        or base.__name__ in ("Generic", "ABC")
        or (base.__module__.split(".")[0] not in sys.stdlib_module_names and _is_passive(cls, base))
        for base in cls.__mro__
    )


def _is_tensor_function(function: Any) -> bool:
    if isinstance(function, types.FunctionType) and function.__module__.startswith("novatorch.nn."):
        return True  # which includes the hooks of our layers
    name = getattr(function, "__name__", "")
    spaces = [novatorch.nn.functional, Tensor]
    spaces += [novatorch] * hasattr(Tensor, name)
    return not name.startswith("_") and any(function is getattr(s, name, None) for s in spaces)


def may_refer_to(found: Any) -> bool:
    """Whether a checkpoint may hold this class, its instances, or this function."""
    if not isinstance(found, type):
        return callable(found) and _is_tensor_function(found)
    trained = Module, Tensor, novatorch.optim.Optimizer, novatorch.optim.lr_scheduler.LRScheduler
    is_ours = f"{found.__module__}.".startswith(_OUR_PACKAGES)
    return is_ours or issubclass(found, (*trained, enum.Enum)) or _is_record(found)


def attribute(owner: Any, name: str) -> Any:
    """The `getattr` that pickle writes for an enum's member, an inner class or a layer's hook."""
    if isinstance(owner, enum.EnumMeta):
        return owner[name]
    if isinstance(owner, type) and may_refer_to(found := getattr(owner, name)):
        return found
    if isinstance(owner, Module) and isinstance(getattr(type(owner), name), types.FunctionType):
        return getattr(owner, name)
    raise TypeError(f"it asks for the attribute {name} of {owner!r:.80}")
