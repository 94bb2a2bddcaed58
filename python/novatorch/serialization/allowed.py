"""The names that a checkpoint's pickle may use. Nothing else is imported or called."""

from __future__ import annotations

import collections
import contextlib
import importlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch._core._typed_tensors import PREFIXES
from novatorch.nn.modules.module import Module
from novatorch.nn.parameter import Parameter
from novatorch.serialization import limits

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


def _tensor(
    storage: Tensor,
    offset: int,
    size: Any,
    stride: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    marks: Any = None,
) -> Tensor:
    x = _C.as_strided(storage, size, stride, offset)
    if marks:  # PyTorch conjugates and negates lazily
        x = x.conj() if marks.get("conj") else x
        x = -x if marks.get("neg") else x
    return x.detach().requires_grad_(requires_grad)


def _tensor_with_dtype(storage: Tensor, *arguments: Any) -> Tensor:
    *layout, dtype = arguments[:6]
    return _tensor(storage.view(dtype), *layout, *arguments[6:])


def _meta_tensor(dtype: _types.dtype, size: Any, stride: Any, requires_grad: bool) -> Tensor:
    return _C.empty_strided(size, stride, dtype=dtype, device="meta", requires_grad=requires_grad)


def _subclass(cls: type, data: Tensor, requires_grad: bool, state: dict[str, Any] | None) -> Any:
    x = _C._make_subclass(cls, data, requires_grad)
    x.__dict__.update(state or {})
    return x


def _parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Any:
    return _subclass(Parameter, data, requires_grad, state)


def _from_type(rebuild: Callable[..., Tensor], cls: type, arguments: Any, state: Any) -> Any:
    limits.check_call(rebuild, arguments)
    data = rebuild(*arguments)
    return _subclass(cls, data, data.requires_grad, state)


def _bytes(text: str, encoding: str) -> bytes:
    """Protocol 2 writes bytes as Latin-1 text. Looking up another codec would import a module."""
    return str.encode(text, "latin1")


_CONSTANTS = (
    *_types.DTYPES.values(),
    _types.strided,
    _types.channels_last,
    _types.contiguous_format,
    _types.preserve_format,
)
_PLAIN_TYPES = set, frozenset, complex, bytes, bytearray, slice, range, list, dict, int, float, bool
_KNOWN: dict[str, Any] = {
    "_codecs.encode": _bytes,
    "torch.Size": _C.Size,
    "torch.Tensor": Tensor,
    "torch.device": _types.device,
    "torch.nn.parameter.Parameter": Parameter,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    # A class of storage only says what dtype the bytes have.
    "torch.storage.UntypedStorage": _types.DTYPES["uint8"],
    **{f"torch.{prefix}Storage": _types.DTYPES[name] for name, prefix in PREFIXES.items()},
    **{repr(constant): constant for constant in _CONSTANTS},
    **_by_name(
        (*_PLAIN_TYPES, collections.OrderedDict, collections.Counter, collections.defaultdict)
    ),
}
# Holders of plain data that training scripts often save, allowed with weights_only=False.
_DATA_HOLDERS = {
    "argparse.Namespace",
    "types.SimpleNamespace",
    "pathlib.PosixPath",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
}
_OLD_MODULES = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "pathlib._local": "pathlib",
}
_OLD_NAMES = {"builtins.long": "builtins.int", "builtins.xrange": "builtins.range"}


def _imported_layer(module: str, name: str) -> type | None:
    """A subclass of Module or Tensor that the program has defined or imported by itself."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if isinstance(found, type) and issubclass(found, Module | Tensor) else None


def resolve(module: str, name: str, weights_only: bool) -> Any:
    """What a name in a pickle stands for, if it is allowed."""
    written = f"{module}.{name}"
    module = _OLD_MODULES.get(module, module)
    path = _OLD_NAMES.get(f"{module}.{name}", f"{module}.{name}")
    for table in _KNOWN, _added:
        if path in table or written in table:
            return table.get(path, table.get(written))
    if path.startswith("torch.nn.modules."):
        raise pickle.UnpicklingError(
            f"load: the file holds a whole PyTorch module ({path}); save its state_dict() instead"
        )
    if path in _DATA_HOLDERS and not weights_only:
        return getattr(importlib.import_module(module), name)
    if (layer := _imported_layer(module, name)) and not weights_only:
        return layer
    cure = "pass weights_only=False, or " if path in _DATA_HOLDERS or layer else ""
    raise pickle.UnpicklingError(
        f"load: the file asks for {path}, and loading never runs a file's code. If you trust that "
        f"name, {cure}allow it with novatorch.serialization.add_safe_globals([{name}])"
    )
