"""Reads CIFAR-100 from its Python files, loose or in their archive."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ._cifar import Batch, batch_of, read_archive
from ._download import download
from ._files import DatasetFileError, Location, first_readable, missing, parse_file
from ._plain_pickle import load_plain

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
MD5 = "eb9058c3a382ffc7106e4002c42a8d85"

_FOLDER = "cifar-100-python"
_CLASSES = 100


def _parse(content: bytes) -> Any:
    """A split's batch, or from the file `meta` the names of the classes."""
    fields = load_plain(content)
    names = fields.get("fine_label_names") if isinstance(fields, dict) else None
    return names if isinstance(names, list) else batch_of(fields, "fine_labels", _CLASSES)


def _read(base: Path, split: str) -> tuple[Batch, list[str]]:
    names, archive = [split, "meta"], base / f"{_FOLDER}.tar.gz"
    found = {}
    for name in names:
        paths = base / _FOLDER / name, base / name
        if content := first_readable(paths, lambda path: parse_file(path, _parse)):
            found[name] = content
    if len(found) < len(names) and archive.is_file():
        found = read_archive(archive, names, _parse) | found
    for name, kind in zip(names, (tuple, list), strict=True):
        if not isinstance(found.get(name), kind):
            raise missing(f"CIFAR-100 file {name}", [base / _FOLDER, base])
    return found[split], found["meta"]


def load(root: Location, train: bool, source: tuple[str, str] | None) -> tuple[Batch, list[str]]:
    """Images [count, 3072] with their labels, and the classes. `source` is as for CIFAR-10."""
    base, split = Path(root).expanduser(), "train" if train else "test"
    try:
        return _read(base, split)
    except (FileNotFoundError, DatasetFileError):
        if source is None:
            raise
    archive = base / f"{_FOLDER}.tar.gz"
    download([source[0]], archive, source[1])
    found = read_archive(archive, [split, "meta"], _parse)
    return found[split], found["meta"]
