"""Reads a checkpoint: PyTorch's zip format, or the plain one of releases before 1.6."""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import mmap as memory_maps
import os
import pickle
import struct
import sys
import types
import zlib
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.serialization import allowed, limits
from novatorch.storage import TypedStorage

if TYPE_CHECKING:
    import zipfile  # which is slow to import

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_HEAD_BYTES = 64
_PIECE_BYTES = 1 << 20
_STORED, _DEFLATED = 0, 8  # the methods of compression in a zip file
_GREATEST_RATIO = {_STORED: 1, _DEFLATED: 1032}
# A damaged pickle or archive can fail in any of these ways.
_DAMAGE = (
    *(zlib.error, struct.error, EOFError, NotImplementedError, RecursionError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)

MapLocation = _types.Device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None
# Gets a storage's key, dtype, device and count, and returns it as a vector.
StorageReader = Callable[[str, _types.dtype, str, int], Tensor]


class _Unpickler(limits.BoundedUnpickler):
    def __init__(self, file: Any, read: StorageReader, weights_only: bool, encoding: str) -> None:
        super().__init__(file, encoding)
        self._read_storage = functools.cache(read)
        self._names = allowed.Names(weights_only)

    def find_class(self, module: str, name: str) -> Any:
        return self._names.resolve(module, name)

    def persistent_load(self, identifier: Any) -> TypedStorage:
        kind, dtype, key, location, count, *view = identifier
        if kind != "storage" or not isinstance(dtype, _types.dtype) or any(view):
            raise pickle.UnpicklingError(f"load: the file refers to an unknown kind of {kind}")
        return TypedStorage._over(self._read_storage(key, dtype, location, count))

    def _load_reduce(self: Any) -> None:
        limits.check_call(*self.stack[-2:])
        self.stack[-2] = self._names.checked_function(*self.stack[-2:])
        limits.BoundedUnpickler.dispatch[pickle.REDUCE[0]](self)

    def _load_build(self: Any) -> None:
        """Pickle's own would ask the instance for `__setstate__`, which the file can supply."""
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, type | types.FunctionType | _types._Constant | enum.Enum):
            raise pickle.UnpicklingError("load: the file tries to change a class or a function")
        if hasattr(type(target), "__setstate__"):
            type(target).__setstate__(target, state)
            return
        fields, slots = state if isinstance(state, tuple) else (state, None)
        if fields:
            vars(target).update(fields)
        for name, value in dict(slots or {}).items():
            object.__setattr__(target, name, value)

    dispatch = {
        **limits.BoundedUnpickler.dispatch,
        pickle.REDUCE[0]: _load_reduce,
        pickle.BUILD[0]: _load_build,
    }


def _target_of(location: str, map_location: MapLocation) -> Any:
    if isinstance(map_location, Mapping):
        target: Any = map_location.get(location, location)
    else:
        target = location if map_location is None else map_location
    if str(target).startswith("mps") or (
        str(target).startswith("cuda")
        and (_types.device(target).index or 0) >= _C._cuda_device_count()
    ):
        raise RuntimeError(
            f"load: this machine has no {target} for a tensor to go to; pass map_location='cpu'"
        )
    return target


def _placed(make: Callable[[Any], Tensor], location: str, map_location: MapLocation) -> Tensor:
    """The vector that `make` gives on a device, where `map_location` wants it."""
    if not callable(map_location):
        return make(_target_of(location, map_location))
    values = make("cpu")
    moved = map_location(values, location)
    return values.to(_target_of(location, None)) if moved is None else moved


def read_vector(file: Any, dtype: _types.dtype, count: int, device: Any) -> Tensor:
    """Reads in pieces, so that the values never lie in memory twice."""
    values = _C.empty(count, dtype=dtype, device=device)
    for piece in values.data.split(_PIECE_BYTES // dtype.itemsize) if count else ():
        if len(data := file.read(piece.nbytes)) != piece.nbytes:
            raise RuntimeError("load: a tensor's data is cut short; the file is damaged")
        piece.copy_(_C.frombuffer(data, dtype=dtype))
    return values


def _mapped_vector(mapped: memory_maps.mmap, entry: zipfile.ZipInfo, dtype: _types.dtype) -> Tensor:
    header = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
    start = entry.header_offset + header.size + sum(header.unpack_from(mapped, entry.header_offset))
    return _C.frombuffer(mapped, dtype=dtype, count=entry.file_size // dtype.itemsize, offset=start)


def _check_entries(entries: Mapping[str, zipfile.ZipInfo], file_bytes: int) -> None:
    for entry in entries.values():
        if entry.compress_type not in _GREATEST_RATIO:
            raise RuntimeError("load: the archive was packed again, and not with deflate")
        if not 0 <= entry.header_offset <= file_bytes - entry.compress_size:
            raise EOFError(f"{entry.filename} lies outside it")
        if entry.file_size > entry.compress_size * _GREATEST_RATIO[entry.compress_type]:
            raise EOFError(f"{entry.filename} has fewer bytes than it promises")
        if entry.CRC == 0:  # as PyTorch writes after set_crc32_options(False)
            del entry.CRC
    if entries["data.pkl"].file_size > limits.MAX_PICKLE_BYTES:
        raise RuntimeError(
            f"load: what the file holds besides tensors is over the limit of "
            f"{limits.MAX_PICKLE_BYTES >> 30} GiB"
        )


def open_archive(file: IO[bytes]) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """A checkpoint's zip archive, and its checked entries by their names inside its one folder."""
    import zipfile

    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        raise RuntimeError("load: the file is a zip archive, but no checkpoint; unpack it first")
    if "constants.pkl" in entries:
        raise RuntimeError("load: the file is a TorchScript program; save its state_dict() instead")
    _check_entries(entries, limits.WithinFile(file).size)
    if "byteorder" in entries and archive.read(entries["byteorder"]).decode() != sys.byteorder:
        raise RuntimeError("load: the file comes from a machine with another byte order")
    return archive, entries


def _load_zip(
    file: IO[bytes], unpickler: Callable[..., _Unpickler], map_location: MapLocation, mmap: bool
) -> Any:
    archive, entries = open_archive(file)
    mapped = memory_maps.mmap(file.fileno(), 0, access=memory_maps.ACCESS_COPY) if mmap else None

    def read(key: str, dtype: _types.dtype, location: str, count: int) -> Tensor:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != count * dtype.itemsize:
            raise RuntimeError(f"load: the data of tensor {key} is missing; the file is damaged")
        if mapped is not None and count and entry.compress_type == _STORED:
            return _placed(_mapped_vector(mapped, entry, dtype).to, location, map_location)
        with archive.open(entry) as data:
            make = functools.partial(read_vector, data, dtype, count)
            return _placed(make, location, map_location)

    with archive.open(entries["data.pkl"]) as pickled:
        # Small reads are much faster from memory. A deflated pickle may be a thousand files' worth.
        is_stored = entries["data.pkl"].compress_type == _STORED
        return unpickler(io.BytesIO(pickled.read()) if is_stored else pickled, read).load()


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
        make = functools.partial(read_vector, source, dtype, count)
        values = _placed(make, location, map_location)
        file.seek(position)
        return values

    for _ in "magic number", "version", "machine":
        unpickler(source, measure).load()
    start = file.tell()
    unpickler(source, measure).load()
    keys = unpickler(source, measure).load()
    end = file.tell()
    for key in keys:
        offsets[key] = end + struct.calcsize("<q")  # after its count
        end = offsets[key] + sizes[key]
    if end > source.size:
        raise EOFError(f"it promises {end} bytes and has {source.size}")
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
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Loads what `save` or PyTorch wrote. It never runs code from the file.

    `map_location` is a device for all tensors, a mapping between names of devices, or a function
    of a CPU vector and a name. `weights_only=False` also admits ordinary data, such as NumPy
    arrays and dataclasses, and layers and optimizers of classes that the program has imported.
    `mmap` maps the file into memory.
    """
    import zipfile

    from novatorch._core._files import leaving_name_free

    if pickle_module not in (None, pickle):
        raise NotImplementedError("load: another pickle_module could run the file's code; omit it")
    unpickler = functools.partial(
        _Unpickler, weights_only=weights_only is not False, encoding=encoding
    )
    with contextlib.ExitStack() as stack:
        if isinstance(f, str | os.PathLike):
            f = stack.enter_context(open(f, "rb", opener=leaving_name_free))
        name, head = getattr(f, "name", "the file"), f.read(_HEAD_BYTES)
        f.seek(-len(head), os.SEEK_CUR)
        try:
            if head.startswith(_ZIP_SIGNATURE):
                return _load_zip(f, unpickler, map_location, bool(mmap))
            if _LEGACY_MAGIC in head:
                return _load_legacy(f, unpickler, map_location)
        except (zipfile.BadZipFile, *_DAMAGE) as error:
            raise RuntimeError(f"load: {name} is damaged or cut short ({error})") from error
    raise RuntimeError(f"load: {name} {_guess_contents(head)}")
