"""The index of a checkpoint. docs/sharding.md describes its file."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import novatorch
from novatorch._core._types import DTYPES
from novatorch.distributed.checkpoint.api import CheckpointException

INDEX_NAME, FORMAT, VERSION = "index.json", "novatorch distributed checkpoint", 1
SHARDS_NAME = re.compile(r"shards-[0-9a-f]{16}")

KeyPath = tuple[str | int, ...]  # the keys and positions that lead to a value in the state


class ChunkStorageMetadata(NamedTuple):
    """A box within a tensor, and the rank whose file has it."""

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    rank: int


class TensorProperties(NamedTuple):
    dtype: novatorch.dtype


@dataclass
class TensorStorageMetadata:
    path: KeyPath
    properties: TensorProperties
    size: novatorch.Size
    chunks: list[ChunkStorageMetadata] = field(default_factory=list)


@dataclass
class BytesStorageMetadata:
    """A value that is no tensor. The rank's file has the bytes that `novatorch.save` makes."""

    path: KeyPath
    rank: int


Entry = TensorStorageMetadata | BytesStorageMetadata


def _to_json(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, BytesStorageMetadata):
        return vars(entry)
    chunks = [chunk._asdict() for chunk in entry.chunks]
    dtype = entry.properties.dtype._name
    return {"path": entry.path, "dtype": dtype, "shape": tuple(entry.size), "chunks": chunks}


def _counts(values: Any, length: int) -> tuple[int, ...]:
    if len(values) != length or not all(type(n) is int and n >= 0 for n in values):
        raise ValueError(f"{values} should be {length} sizes")
    return tuple(values)


def _from_json(fields: dict[str, Any]) -> Entry:
    path = tuple(fields["path"])
    if "dtype" not in fields:
        return BytesStorageMetadata(path, *_counts([fields["rank"]], 1))
    ndim = len(fields["shape"])
    chunks = [
        ChunkStorageMetadata(
            _counts(c["offsets"], ndim), _counts(c["sizes"], ndim), *_counts([c["rank"]], 1)
        )
        for c in fields["chunks"]
    ]
    size = novatorch.Size(_counts(fields["shape"], ndim))
    return TensorStorageMetadata(path, TensorProperties(DTYPES[fields["dtype"]]), size, chunks)


@dataclass
class Metadata:
    """What a checkpoint holds, by dotted key. `shards` is the folder of the ranks' files."""

    state_dict_metadata: dict[str, Entry]
    shards: str

    def file_of(self, folder: Path, rank: int) -> Path:
        return folder / self.shards / f"{rank}.safetensors"

    def text(self) -> str:
        values = {key: _to_json(entry) for key, entry in self.state_dict_metadata.items()}
        header = {"format": FORMAT, "version": VERSION, "shards": self.shards}
        return json.dumps(header | {"values": values})

    @staticmethod
    def read(folder: Path) -> Metadata:
        path = folder / INDEX_NAME
        if not path.exists() and (folder / ".metadata").exists():
            raise CheckpointException(
                f"{folder} is a checkpoint of PyTorch's; convert it there with dcp_to_torch_save, "
                "and here with torch_save_to_dcp"
            )
        try:
            index = json.loads(path.read_bytes())
            if (index["format"], index["version"]) != (FORMAT, VERSION):
                raise CheckpointException(
                    f"{path} is version {index['version']} of {index['format']!r}, and this "
                    f"novatorch reads version {VERSION} of {FORMAT!r}; upgrade it"
                )
            if not SHARDS_NAME.fullmatch(index["shards"]):
                raise ValueError(f"{index['shards']!r} is no folder of shards")
            values = {key: _from_json(fields) for key, fields in index["values"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CheckpointException(f"{path} is damaged: {error!r}") from error
        return Metadata(values, index["shards"])
