"""Reads a checkpoint: PyTorch's zip format, or the plain one of releases before 1.6."""

from __future__ import annotations

import contextlib
import functools
import mmap as memory_maps
import os
import pickle
import struct
import sys
import types
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.serialization import allowed, limits

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_HEAD_BYTES = 64
# A damaged pickle or archive can fail in any of these ways.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, RecursionError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)

MapLocation = _types.Device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None
# Gets a storage's key, dtype, device and count, and returns it as a vector.
StorageReader = Callable[[str, _types.dtype, str, int], Tensor]


class _Unpickler(limits.BoundedUnpickler):
    def __init__(self, file: Any, read: StorageReader, weights_only: bool, encoding: str) -> None:
        super().__init__(file, encoding)
        self._read_storage = functools.cache(read)
        self._weights_only = weights_only

    def find_class(self, module: str, name: str) -> Any:
        return allowed.resolve(module, name, self._weights_only)

    def persistent_load(self, identifier: Any) -> Tensor:
        kind, dtype, key, location, count, *view = identifier
        if kind != "storage" or not isinstance(dtype, _types.dtype) or any(view):
            raise pickle.UnpicklingError(f"load: the file refers to an unknown kind of {kind}")
        return self._read_storage(key, dtype, location, count)

    def _load_build(self: Any) -> None:
        if isinstance(self.stack[-2], type | types.FunctionType | _types._Constant):
            raise pickle.UnpicklingError("load: the file tries to change a class or a function")
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)

    dispatch = {**limits.BoundedUnpickler.dispatch, pickle.BUILD[0]: _load_build}


def _place(values: Tensor, location: str, map_location: MapLocation) -> Tensor:
    target: Any = location
    if callable(map_location):
        if (moved := map_location(values, location)) is not None:
            return moved
    elif isinstance(map_location, Mapping):
        target = map_location.get(location, location)
    elif map_location is not None:
        target = map_location
    if str(target).startswith("mps") or (
        str(target).startswith("cuda")
        and (_types.device(target).index or 0) >= _C._cuda_device_count()
    ):
        raise RuntimeError(
            f"load: this machine has no {target} for a tensor to go to; pass map_location='cpu'"
        )
    return values.to(target)


def _vector(data: Any, dtype: _types.dtype, count: int, share: bool) -> Tensor:
    if len(data) != count * dtype.itemsize:
        raise RuntimeError("load: a tensor's data is cut short; the file is damaged")
    if count == 0:
        return _C.empty(0, dtype=dtype, device="cpu")
    values = _C.frombuffer(data, dtype=dtype)
    return values if share else values.clone()


def _mapped_entry(mapped: memory_maps.mmap, entry: zipfile.ZipInfo) -> memoryview:
    header = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
    start = entry.header_offset + header.size + sum(header.unpack_from(mapped, entry.header_offset))
    return memoryview(mapped)[start : start + entry.file_size]


def _check_entries(entries: Mapping[str, zipfile.ZipInfo], file_bytes: int) -> None:
    for entry in entries.values():
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RuntimeError("load: the archive was packed again, and not with deflate")
        if not 0 <= entry.header_offset <= file_bytes - entry.compress_size:
            raise EOFError(f"{entry.filename} lies outside it")
    if entries["data.pkl"].file_size > limits.MAX_PICKLE_BYTES:
        raise RuntimeError(
            f"load: what the file holds besides tensors is over the limit of "
            f"{limits.MAX_PICKLE_BYTES >> 30} GiB"
        )


def _load_zip(
    file: IO[bytes], unpickler: Callable[..., _Unpickler], map_location: MapLocation, mmap: bool
) -> Any:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        raise RuntimeError("load: the file is a zip archive, but no checkpoint; unpack it first")
    if "constants.pkl" in entries:
        raise RuntimeError("load: the file is a TorchScript program; save its state_dict() instead")
    _check_entries(entries, limits.WithinFile(file).size)
    if "byteorder" in entries and archive.read(entries["byteorder"]).decode() != sys.byteorder:
        raise RuntimeError("load: the file comes from a machine with another byte order")
    mapped = memory_maps.mmap(file.fileno(), 0, access=memory_maps.ACCESS_COPY) if mmap else None

    def read(key: str, dtype: _types.dtype, location: str, count: int) -> Tensor:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != count * dtype.itemsize:
            raise RuntimeError(f"load: the data of tensor {key} is missing; the file is damaged")
        if mapped is not None and entry.compress_type == zipfile.ZIP_STORED:
            values = _vector(_mapped_entry(mapped, entry), dtype, count, share=True)
        else:
            values = _vector(archive.read(entry), dtype, count, share=False)
        return _place(values, location, map_location)

    with archive.open(entries["data.pkl"]) as pickled:
        return unpickler(pickled, read).load()


def _load_legacy(
    file: IO[bytes], unpickler: Callable[..., _Unpickler], map_location: MapLocation
) -> Any:
    """The data follows the pickle, so a first reading only learns where each storage lies."""
    sizes: dict[str, int] = {}
    offsets: dict[str, int] = {}
    source = limits.WithinFile(file)

    def measure(key: str, dtype: _types.dtype, location: str, count: int) -> Tensor:
        sizes[key] = count * dtype.itemsize
        return _C.empty(count, dtype=dtype, device="meta")

    def read(key: str, dtype: _types.dtype, location: str, count: int) -> Tensor:
        position = file.tell()
        file.seek(offsets[key])
        values = _vector(source.read(sizes[key]), dtype, count, share=False)
        file.seek(position)
        return _place(values, location, map_location)

    for _ in "magic number", "version", "machine":
        unpickler(source, measure).load()
    start = file.tell()
    unpickler(source, measure).load()
    keys = unpickler(source, measure).load()
    end = file.tell()
    for key in keys:
        offsets[key] = end + struct.calcsize("<q")  # after its count
        end = offsets[key] + sizes[key]
    file.seek(start)
    result = unpickler(source, read).load()
    file.seek(end)
    return result


def _guess_contents(head: bytes) -> str:
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; fetch the real file with `git lfs pull`"
    if head.lstrip().startswith(b"<"):
        return "is a web page; its download may have failed"
    if head[8:9] == b"{":
        return "holds safetensors; read it with novatorch.safetensors.load_file"
    if head.startswith(b"\x1f\x8b"):
        return "is compressed with gzip; unpack it first"
    return "is not a checkpoint that `save` wrote"


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Loads what `save` or PyTorch wrote. It never runs code from the file.

    `map_location` is a device for all tensors, a mapping between names of devices, or a function
    of a CPU vector and a name. `weights_only=False` also admits NumPy arrays, argparse namespaces
    and modules of classes that the program has imported. `mmap` maps the file into memory.
    """
    unpickler = functools.partial(
        _Unpickler, weights_only=weights_only is not False, encoding=encoding
    )
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(f, "rb")) if isinstance(f, str | os.PathLike) else f
        name, head = getattr(file, "name", "the file"), file.read(_HEAD_BYTES)
        file.seek(-len(head), os.SEEK_CUR)
        try:
            if head.startswith(_ZIP_SIGNATURE):
                return _load_zip(file, unpickler, map_location, bool(mmap))
            if _LEGACY_MAGIC in head:
                return _load_legacy(file, unpickler, map_location)
        except _DAMAGE as error:
            raise RuntimeError(f"load: {name} is damaged or cut short ({error})") from error
    raise RuntimeError(f"load: {name} {_guess_contents(head)}")
