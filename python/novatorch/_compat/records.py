"""The parts of a checkpoint, for programs that unpickle it themselves to load tensors lazily."""

from __future__ import annotations

import io
import os
import weakref
from typing import IO, Any

import novatorch
from novatorch import Tensor
from novatorch.serialization.reading import open_archive, read_vector
from novatorch.serialization.rebuilding import FUNCTIONS


def rebuilders(module: str) -> dict[str, Any]:
    """The functions that a checkpoint's pickle expects in that module of PyTorch."""
    places = {path: path.rpartition(".") for path in FUNCTIONS}
    return {name: FUNCTIONS[path] for path, (owner, _, name) in places.items() if owner == module}


class PyTorchFileReader:
    """Reads the records of a file that `save` wrote: "data.pkl", and "data/KEY" for a storage."""

    def __init__(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        if isinstance(file, str | os.PathLike):
            file = io.FileIO(file)
            weakref.finalize(self, file.close)
        self._archive, self._entries = open_archive(file)

    def _open(self, name: str) -> IO[bytes]:
        if name not in self._entries:
            raise RuntimeError(f"PyTorchFileReader: the file has no record {name!r}")
        return self._archive.open(self._entries[name])

    def has_record(self, name: str) -> bool:
        return name in self._entries

    def get_all_records(self) -> list[str]:
        return list(self._entries)

    def get_record(self, name: str) -> bytes:
        with self._open(name) as record:
            return record.read()

    def get_storage_from_record(self, name: str, numel: int, dtype: Any) -> Tensor:
        """The record's first values. The class of a storage stands for its dtype."""
        dtype = novatorch.uint8 if dtype is novatorch.UntypedStorage else dtype
        with self._open(name) as record:
            return read_vector(record, getattr(dtype, "dtype", dtype), numel, "cpu")
