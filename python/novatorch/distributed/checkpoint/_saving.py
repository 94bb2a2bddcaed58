"""Saving. Each save has a folder of its own for the ranks' files, and the index names it only when
all of them are on the disk. So the earlier checkpoint stays whole until the new one is."""

from __future__ import annotations

import concurrent.futures
import contextlib
import io
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import novatorch
from novatorch import Tensor, distributed
from novatorch._core._types import DTYPES
from novatorch.distributed.checkpoint import _flat
from novatorch.distributed.checkpoint.api import CheckpointException
from novatorch.distributed.checkpoint.default_planner import DefaultSavePlanner, check_planner
from novatorch.distributed.checkpoint.filesystem import FileSystemWriter, PathLike, folder_of
from novatorch.distributed.checkpoint.metadata import (
    INDEX_NAME,
    SHARDS_NAME,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Entry,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from novatorch.serialization.writing import _replacing

Result = TypeVar("Result")

_POLL_SECONDS, _PATIENCE_SECONDS = 0.02, 3600
_writer = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
_unfinished: list[concurrent.futures.Future[Metadata]] = []


def await_earlier_saves() -> None:
    concurrent.futures.wait(_unfinished)
    _unfinished.clear()


def _flush_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _as_bytes(value: Any) -> Tensor:
    stream = io.BytesIO()
    novatorch.save(value, stream)
    return novatorch.frombuffer(bytearray(stream.getvalue()), dtype=novatorch.uint8)


def _describe(leaf: _flat.Leaf) -> tuple[Any, ...]:
    if not isinstance(leaf.value, Tensor):
        return (leaf.path,)
    if leaf.value.is_meta:
        raise ValueError(f"{leaf.path[-1]} is on the meta device, so it has no values to save")
    part, offsets = _flat.own_part(leaf.value)
    return leaf.path, part.dtype._name, tuple(leaf.value.shape), offsets, tuple(part.shape)


def _merge(offers: list[dict[str, tuple[Any, ...]]]) -> dict[str, Entry]:
    """Of the ranks that have the same part, the first writes it."""
    entries: dict[str, Entry] = {}
    kinds: dict[str, tuple[Any, ...]] = {}
    taken = set()
    for rank, offer in enumerate(offers):
        for key, (path, *tensor) in offer.items():
            if kinds.setdefault(key, kind := tuple(tensor[:2])) != kind:
                raise CheckpointException(
                    f"{key} is {kind or 'no tensor'} on rank {rank}, but "
                    f"{kinds[key] or 'no tensor'} on an earlier one; give what differs between "
                    "ranks a key for each"
                )
            if not tensor:
                entries.setdefault(key, BytesStorageMetadata(path, rank))
                continue
            dtype, shape, offsets, sizes = tensor
            fresh = TensorStorageMetadata(
                path, TensorProperties(DTYPES[dtype]), novatorch.Size(shape)
            )
            entry: Any = entries.setdefault(key, fresh)
            if math.prod(sizes) and (key, offsets, sizes) not in taken:
                taken.add((key, offsets, sizes))
                entry.chunks.append(ChunkStorageMetadata(offsets, sizes, rank))
    for key, entry in entries.items():
        is_tensor = isinstance(entry, TensorStorageMetadata)
        if is_tensor and sum(math.prod(c.sizes) for c in entry.chunks) != entry.size.numel():
            raise CheckpointException(f"the ranks that save do not hold each part of {key} once")
    return entries


class _Save:
    """One save, from the plan that the ranks agree on to the new index."""

    def __init__(
        self,
        state: Mapping[str, Any],
        checkpoint_id: PathLike | None,
        storage_writer: FileSystemWriter | None,
        planner: object,
        group: distributed.ProcessGroup | None,
        no_dist: bool,
    ) -> None:
        check_planner(planner, DefaultSavePlanner)
        self.folder = folder_of(checkpoint_id, storage_writer, FileSystemWriter).absolute()
        self.group, self.is_alone = group, no_dist or not distributed.is_initialized()
        self.rank = 0 if self.is_alone else distributed.get_rank(group)
        self.leaves = _flat.flattened(_flat.with_states(state))
        await_earlier_saves()
        overwrites = storage_writer is None or storage_writer.overwrite
        offers = self.on_all_ranks(lambda: self._offer(overwrites))
        self.ranks = len(offers)
        self.metadata = Metadata(_merge([offer for _, offer in offers]), offers[0][0])

    def on_all_ranks(self, work: Callable[[], Result]) -> list[Result]:
        """Each rank's result. If one fails, all raise."""
        if self.is_alone:
            return [work()]
        outcomes: list[Any] = [None] * distributed.get_world_size(self.group)
        try:
            own, cause = (work(), None), None
        except Exception as error:
            own, cause = (None, repr(error)), error  # type: ignore[assignment]
        distributed.all_gather_object(outcomes, own, self.group)
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                raise CheckpointException(f"rank {rank} could not save: {failure}") from cause
        return [result for result, _ in outcomes]

    def _offer(self, overwrites: bool) -> tuple[str, dict[str, tuple[Any, ...]]]:
        offer = {key: _describe(leaf) for key, leaf in self.leaves.items()}
        if self.rank == 0:
            if not overwrites and (self.folder / INDEX_NAME).exists():
                raise CheckpointException(f"{self.folder} has a checkpoint, and overwrite is off")
            self.folder.mkdir(parents=True, exist_ok=True)
            self.outdated = [p for p in self.folder.iterdir() if SHARDS_NAME.fullmatch(p.name)]
        return f"shards-{os.urandom(8).hex()}", offer

    def own_tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for key, leaf in self.leaves.items():
            entry = self.metadata.state_dict_metadata[key]
            if isinstance(entry, BytesStorageMetadata):
                if entry.rank == self.rank:
                    tensors[key] = _as_bytes(leaf.value)
            elif any(chunk.rank == self.rank for chunk in entry.chunks):
                tensors[key] = _flat.own_part(leaf.value)[0]
        return tensors

    def write(self, tensors: dict[str, Tensor]) -> None:
        file = self.metadata.file_of(self.folder, self.rank)
        file.parent.mkdir(exist_ok=True)
        novatorch.safetensors.save_file(tensors, file)
        _flush_folder(file.parent)

    def commit(self) -> None:
        if self.rank != 0:
            return
        if missing := self._missing_ranks():
            raise CheckpointException(
                f"rank 0 cannot see the files of ranks {missing}; all must share {self.folder}"
            )
        _flush_folder(self.folder / self.metadata.shards)
        _flush_folder(self.folder)
        with _replacing(self.folder / INDEX_NAME) as file:
            file.write(self.metadata.text().encode())
        _flush_folder(self.folder)
        for path in self.outdated:
            shutil.rmtree(path, ignore_errors=True)

    def _missing_ranks(self) -> list[int]:
        return [r for r in range(self.ranks) if not self.metadata.file_of(self.folder, r).exists()]

    def _is_committed(self) -> bool:
        with contextlib.suppress(FileNotFoundError), open(self.folder / INDEX_NAME, "rb") as index:
            return self.metadata.shards.encode() in index.readline(256)
        return False

    def finish_in_background(self, tensors: dict[str, Tensor]) -> Metadata:
        """Collectives belong to the program's thread, so the ranks speak through the folder."""
        failure = self.folder / self.metadata.shards / "failed"

        def wait_until(condition: Callable[[], bool]) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not condition():
                if failure.exists() or time.monotonic() > deadline:
                    raise CheckpointException(
                        f"another rank has not saved its part in {self.folder}"
                    )
                time.sleep(_POLL_SECONDS)

        try:
            self.write(tensors)
            tensors.clear()
            if self.rank == 0:
                wait_until(lambda: not self._missing_ranks())
                self.commit()
            wait_until(self._is_committed)
        except Exception as error:
            with contextlib.suppress(OSError):
                failure.touch()
            # The program may never ask the future.
            print(f"novatorch: async_save to {self.folder} failed: {error!r}", file=sys.stderr)
            raise
        return self.metadata


def save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: PathLike | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: distributed.ProcessGroup | None = None,
    no_dist: bool = False,
) -> Metadata:
    """Saves a nested dict in a folder. All ranks call it, and each writes its own shards.

    A value that is no DTensor is taken from the first rank that has its key. One with `state_dict`
    and `load_state_dict`, at the top level, stands for its state.
    """
    saving = _Save(state_dict, checkpoint_id, storage_writer, planner, process_group, no_dist)
    saving.on_all_ranks(lambda: saving.write(saving.own_tensors()))
    saving.on_all_ranks(saving.commit)
    return saving.metadata


def async_save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: PathLike | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: distributed.ProcessGroup | None = None,
    no_dist: bool = False,
) -> concurrent.futures.Future[Metadata]:
    """Copies the state to host memory, and saves it while the program goes on.

    The future is done when the whole checkpoint is. The next save or load waits for it.
    """
    saving = _Save(state_dict, checkpoint_id, storage_writer, planner, process_group, no_dist)
    copies: dict[str, Tensor] = {}
    saving.on_all_ranks(
        lambda: copies.update({k: x.to("cpu", copy=True) for k, x in saving.own_tensors().items()})
    )
    saving.leaves.clear()
    _unfinished.append(_writer.submit(saving.finish_in_background, copies))
    return _unfinished[-1]


def save_state_dict(
    state_dict: Mapping[str, Any], storage_writer: FileSystemWriter, **options: Any
) -> Metadata:
    """The older spelling of `save`."""
    return save(state_dict, storage_writer=storage_writer, **options)
