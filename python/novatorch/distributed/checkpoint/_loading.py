"""Loading. Each rank reads the chunks that overlap its own parts, and needs no other rank."""

from __future__ import annotations

import functools
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import novatorch
from novatorch import Tensor, distributed
from novatorch.distributed.checkpoint import _flat
from novatorch.distributed.checkpoint._saving import await_earlier_saves
from novatorch.distributed.checkpoint.api import CheckpointException
from novatorch.distributed.checkpoint.default_planner import (
    DefaultLoadPlanner,
    _EmptyStateDictLoadPlanner,
    check_planner,
)
from novatorch.distributed.checkpoint.filesystem import FileSystemReader, PathLike, folder_of
from novatorch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Entry,
    KeyPath,
    Metadata,
    TensorStorageMetadata,
)
from novatorch.distributed.checkpoint.stateful import Stateful
from novatorch.distributed.tensor import DTensor

Box = tuple[slice, ...]


def _overlaps(
    x: Tensor, entry: TensorStorageMetadata
) -> Iterator[tuple[Tensor, ChunkStorageMetadata, Box]]:
    """Views of this rank's part, each with the chunk and the box in it that fill it."""
    part, start = _flat.own_part(x)
    for chunk in entry.chunks:
        spans = [
            (max(a, b), min(a + m, b + n))
            for a, m, b, n in zip(start, part.shape, chunk.offsets, chunk.sizes, strict=True)
        ]
        if all(low < high for low, high in spans):
            own, stored = (
                tuple(
                    slice(low - at, high - at)
                    for (low, high), at in zip(spans, origin, strict=True)
                )
                for origin in (start, chunk.offsets)
            )
            yield part[own], chunk, stored


def _mismatch(value: Any, entry: Entry) -> str | None:
    if not isinstance(value, Tensor):
        return None
    if isinstance(entry, BytesStorageMetadata):
        return "is no tensor in the checkpoint" if isinstance(value, DTensor) else None
    if value.shape != entry.size:
        return f"is {list(value.shape)}, but {list(entry.size)} in the checkpoint"
    if value.is_meta and isinstance(value, DTensor):
        return "is on the meta device; call to_empty first"
    covered = sum(view.numel() for view, _, _ in _overlaps(value, entry))
    return None if covered == _flat.own_part(value)[0].numel() else "has parts missing"


class _Files:
    def __init__(self, folder: Path, metadata: Metadata) -> None:
        self._open = functools.cache(
            lambda rank: novatorch.safetensors.safe_open(metadata.file_of(folder, rank))
        )

    def loaded(self, key: str, entry: Entry, value: Any) -> Any:
        """A tensor is filled in place, and anything else is made anew."""
        if isinstance(entry, BytesStorageMetadata):
            stored = novatorch._C._to_bytes(self._open(entry.rank).get_tensor(key))
            return novatorch.load(io.BytesIO(stored))
        if not isinstance(value, Tensor) or value.is_meta:
            if sum(math.prod(chunk.sizes) for chunk in entry.chunks) != entry.size.numel():
                raise CheckpointException(f"{key} has parts missing")
            value = novatorch.empty(entry.size, dtype=entry.properties.dtype, device="cpu")
        for view, chunk, box in _overlaps(value, entry):
            values = self._open(chunk.rank).get_tensor(key)
            if values.shape != chunk.sizes:
                raise CheckpointException(
                    f"the file of rank {chunk.rank} disagrees with the index on {key}"
                )
            view.copy_(values[box])
        return value


def _put(container: Any, path: KeyPath, value: Any) -> None:
    """The index has the items of a list in their order."""
    key, *rest = path
    child = value if not rest else [] if isinstance(rest[0], int) else {}
    if isinstance(container, dict):
        container.setdefault(key, child)
    elif key == len(container):
        container.append(child)
    if rest:
        _put(container[key], tuple(rest), value)


def load(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: PathLike | None = None,
    storage_reader: FileSystemReader | None = None,
    planner: DefaultLoadPlanner | None = None,
    process_group: distributed.ProcessGroup | None = None,
    no_dist: bool = False,
) -> None:
    """Fills a nested dict in place, however the checkpoint was sharded. It reads only those keys.

    Values that are no tensors are read as by `novatorch.load`, which runs no code of the file's.
    """
    check_planner(planner, DefaultLoadPlanner, _EmptyStateDictLoadPlanner)
    folder = folder_of(checkpoint_id, storage_reader, FileSystemReader)
    await_earlier_saves()
    metadata = Metadata.read(folder)
    entries, files = metadata.state_dict_metadata, _Files(folder, metadata)
    if isinstance(planner, _EmptyStateDictLoadPlanner):
        for key, entry in entries.items():
            _put(state_dict, entry.path, files.loaded(key, entry, None))
        return
    state = _flat.with_states(state_dict)
    leaves, faults = _flat.flattened(state), []
    for key, leaf in leaves.items():
        if key not in entries and not (planner and planner.allow_partial_load):
            faults.append(f"{key} is missing")
        elif key in entries and (fault := _mismatch(leaf.value, entries[key])):
            faults.append(f"{key} {fault}")
    if faults:
        more = f", and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise CheckpointException(f"cannot load {folder}: {'; '.join(faults[:5])}{more}")
    for key, leaf in leaves.items():
        value = files.loaded(key, entries[key], leaf.value) if key in entries else leaf.value
        if value is not leaf.value and not isinstance(leaf.container, tuple):
            leaf.container[leaf.key] = value
        elif value is not leaf.value and value != leaf.value:
            raise CheckpointException(f"{key} is in a tuple, which cannot change; use a list")
    for key, value in state_dict.items():
        if isinstance(value, Stateful):
            value.load_state_dict(state[key])
        else:
            state_dict[key] = state[key]


def load_state_dict(
    state_dict: dict[str, Any], storage_reader: FileSystemReader, **options: Any
) -> None:
    """The older spelling of `load`."""
    load(state_dict, storage_reader=storage_reader, **options)
