"""Checkpoints that every rank writes a part of, and that load on any number of ranks."""

from novatorch.distributed.checkpoint._loading import load, load_state_dict
from novatorch.distributed.checkpoint._saving import async_save, save, save_state_dict
from novatorch.distributed.checkpoint.api import CheckpointException
from novatorch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from novatorch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from novatorch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    Metadata,
    TensorStorageMetadata,
)

__all__ = [
    "BytesStorageMetadata",
    "CheckpointException",
    "DefaultLoadPlanner",
    "DefaultSavePlanner",
    "FileSystemReader",
    "FileSystemWriter",
    "Metadata",
    "TensorStorageMetadata",
    "async_save",
    "load",
    "load_state_dict",
    "save",
    "save_state_dict",
]
