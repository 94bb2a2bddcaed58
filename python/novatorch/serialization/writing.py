"""Writes a checkpoint: a zip file with a pickle, and an entry for each storage that it names."""

from __future__ import annotations

import contextlib
import os
import pickle
import stat
import struct
import sys
from collections import OrderedDict
from collections.abc import Iterator
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from novatorch import _C
from novatorch._core import _types
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch._core._tensor import Tensor
from novatorch._core._typed_tensors import PREFIXES

if TYPE_CHECKING:
    import zipfile  # which is slow to import
from novatorch.nn.parameter import Buffer, Parameter, is_lazy
from novatorch.serialization.sparse import StoredSparseTensor, parts_of
from novatorch.storage import is_storage

_PROTOCOL = 2  # the one that PyTorch's restricted loader reads
_ALIGNMENT_BYTES = 64  # of each entry's data, so that the file can be mapped
_LOCAL_HEADER_BYTES = 30 + 20  # with the zip64 field
_CHUNK_BYTES = 1 << 22


class _Global:
    """A name of PyTorch's in the pickle. PyTorch itself is never imported."""

    def __init__(self, path: str) -> None:
        self.module, _, self.name = path.rpartition(".")

    def __call__(self) -> None:
        """Pickle writes calls only of what is callable."""


class _Call(NamedTuple):
    path: str
    arguments: tuple[Any, ...]


class _Storage(NamedTuple):
    identifier: tuple[Any, ...]
    values: Tensor


def _is_many_numbers(obj: Any) -> bool:
    return type(obj) is list and len(obj) > 100 and set(map(type, obj)) <= {int, float, bool}


class _Pickler(pickle._Pickler):
    """The pickler that is written in Python, since the other imports each name that it writes."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[tuple[int, _types.dtype], _Storage] = {}
        self._stored_as: dict[int, str] = {}

    def persistent_id(self, obj: Any) -> Any:
        if is_storage(obj):
            vector = obj._vector  # a slice is saved as a storage of its own
            is_whole = _C._storage_bytes(vector) - vector.nbytes < vector.itemsize
            obj = self._storage_of(vector if is_whole else vector.clone())
        return obj.identifier if isinstance(obj, _Storage) else None

    def save(self: Any, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, _types._Constant):
            obj = _Global(repr(obj))
        if isinstance(obj, _Global):
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        elif _is_many_numbers(obj) and id(obj) not in self.memo and self.proto >= 2:
            # Such a list names nothing, so the fast pickler can write it.
            file = BytesIO()
            plain = pickle.Pickler(file, 2)
            plain.fast = True  # it leaves the memo to us
            plain.dump(obj)
            self.write(file.getvalue()[len(pickle.PROTO) + 1 : -len(pickle.STOP)])
            self.memoize(obj)
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if hasattr(type(obj), "_is_stored_as_tensor"):
            obj = obj.as_subclass(Tensor)
        if is_lazy(obj):  # which refuses ops
            with DisableTorchFunctionSubclass():
                return self._reduce_tensor(obj)
        if isinstance(obj, Tensor) and not hasattr(type(obj), "_is_saved_by_reduce"):
            return self._reduce_tensor(obj)
        if "_plain_class" in vars(type(obj)):
            raise RuntimeError(
                f"save: got a whole {type(obj).__name__}; save the state_dict() of a module with "
                "parametrizations"
            )
        if isinstance(obj, StoredSparseTensor):
            return _reduce_sparse(obj.layout, obj.parts)
        if isinstance(obj, _Call):
            return _Global(obj.path), obj.arguments
        if isinstance(obj, _C.Size):
            return _Global("torch.Size"), (tuple(obj),)
        if isinstance(obj, _types.device):
            return _Global("torch.device"), (str(obj),)
        return NotImplemented

    def _storage_of(self, x: Tensor) -> _Storage:
        key = _C._storage_id(x), x.dtype
        if key not in self.storages:
            count = _C._storage_bytes(x) // x.itemsize
            prefix = PREFIXES.get(x.dtype._name)
            stored_as = prefix or "Byte"
            if count and self._stored_as.setdefault(key[0], stored_as) != stored_as:
                raise RuntimeError(
                    "save: cannot save tensors that view the same data as different types, here "
                    f"{self._stored_as[key[0]]} and {stored_as}, since they would no longer share "
                    "it after loading; clone one"
                )
            kind = _Global(f"torch.{prefix}Storage" if prefix else "torch.storage.UntypedStorage")
            size = count if prefix else count * x.itemsize
            identifier = "storage", kind, str(len(self.storages)), str(x.device), size
            self.storages[key] = _Storage(identifier, x.detach().as_strided(count, 1, 0))
        return self.storages[key]

    def _reduce_values(self, x: Tensor) -> tuple[_Global, tuple[Any, ...]]:
        if _C._is_sparse(x):
            return _reduce_sparse(x.layout, parts_of(x))
        layout = tuple(x.shape), x.stride(), x.requires_grad
        if x.is_meta:
            return _Global("torch._utils._rebuild_meta_tensor_no_storage"), (x.dtype, *layout)
        arguments: tuple[Any, ...] = self._storage_of(x), x.storage_offset(), *layout, OrderedDict()
        if x.dtype._name in PREFIXES:
            return _Global("torch._utils._rebuild_tensor_v2"), arguments
        return _Global("torch._utils._rebuild_tensor_v3"), (*arguments, x.dtype)

    def _reduce_tensor(self, x: Tensor) -> tuple[_Global, tuple[Any, ...]]:
        is_sparse = _C._is_sparse(x)
        if is_sparse and isinstance(x, Parameter):
            return _Global("torch._utils._rebuild_parameter"), (
                x.detach(),
                x.requires_grad,
                OrderedDict(),
            )
        if type(x) is Parameter:
            arguments: tuple[Any, ...] = x.detach(), x.requires_grad, OrderedDict()
            if x.__dict__:
                return _Global("torch._utils._rebuild_parameter_with_state"), (
                    *arguments,
                    x.__dict__,
                )
            return _Global("torch._utils._rebuild_parameter"), arguments
        rebuild, arguments = self._reduce_values(x)
        is_plain = is_sparse or type(x) in (Tensor, Buffer)
        if is_plain and not x.__dict__:
            return rebuild, arguments
        cls = _Global("torch.Tensor") if is_plain else type(x)
        return _Global("torch._tensor._rebuild_from_type_v2"), (rebuild, cls, arguments, x.__dict__)


def _reduce_sparse(layout: object, parts: tuple[Any, ...]) -> tuple[_Global, tuple[Any, ...]]:
    named = _Call("torch.serialization._get_layout", (str(layout),))
    return _Global("torch._utils._rebuild_sparse_tensor"), (named, parts)


def _open_entry(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    import zipfile

    entry = zipfile.ZipInfo(f"archive/{name}")
    field_header = struct.Struct("<2sH")
    start = archive.start_dir + _LOCAL_HEADER_BYTES + len(entry.filename) + field_header.size
    padding = -start % _ALIGNMENT_BYTES
    entry.extra = field_header.pack(b"FB", padding) + bytes(padding)
    return archive.open(entry, "w", force_zip64=True)


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    from novatorch._core._files import replace

    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as file:
            yield file
        return
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise RuntimeError(f"save: the parent directory {folder} does not exist; create it first")
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(path):
            os.chmod(partial, stat.S_IMODE(os.stat(path).st_mode))
        replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def save(
    obj: Any,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_protocol: int = _PROTOCOL,
    *,
    pickle_module: Any = pickle,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Saves tensors and plain values, nested in any way, to a path or an open binary file.

    Tensors that share memory still do after loading. An earlier file at the path stays whole until
    the new one is. The format is always the zip one.
    """
    import zipfile

    if pickle_module is not pickle:
        raise NotImplementedError("save: load could not read another pickle_module's file; omit it")
    pickled = BytesIO()
    pickler = _Pickler(pickled, pickle_protocol)
    pickler.dump(obj)
    small_entries = {
        "data.pkl": pickled.getvalue(),
        "byteorder": sys.byteorder.encode(),
        "version": b"3\n",
    }
    target = _replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f)
    with target as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in small_entries.items():
            with _open_entry(archive, name) as entry:
                entry.write(content)
        for position, (_, values) in enumerate(pickler.storages.values()):
            with _open_entry(archive, f"data/{position}") as entry:
                for chunk in values.split(_CHUNK_BYTES // values.itemsize):
                    entry.write(_C._to_bytes(chunk))
