"""Where a checkpoint is: a folder that all ranks can see."""

from __future__ import annotations

import os
from pathlib import Path

from novatorch.distributed.checkpoint.metadata import Metadata

PathLike = str | os.PathLike[str]


class FileSystemWriter:
    """`thread_count` is a hint about speed. Files are always flushed to the disk."""

    def __init__(
        self,
        path: PathLike,
        *,
        overwrite: bool = True,
        thread_count: int = 1,
        sync_files: bool = True,
    ) -> None:
        self.path, self.overwrite = Path(path), overwrite


class FileSystemReader:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def read_metadata(self) -> Metadata:
        return Metadata.read(self.path)


def folder_of(checkpoint_id: PathLike | None, storage: object, kind: type) -> Path:
    if storage is not None and type(storage) is not kind:
        raise NotImplementedError(f"got a {type(storage).__name__}; pass a {kind.__name__}")
    if checkpoint_id is None and storage is None:
        raise ValueError("pass the checkpoint's folder as checkpoint_id")
    if "://" in str(checkpoint_id):
        raise NotImplementedError(f"got {checkpoint_id}; pass a folder, and not a URL")
    return Path(checkpoint_id or vars(storage)["path"])
