"""Reads CIFAR-10 from its binary or Python batches, loose or in their archive."""

from __future__ import annotations

import contextlib
import io
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy

from ._download import download, written_whole
from ._files import (
    Bytes,
    Content,
    DatasetFileError,
    Labels,
    Location,
    checked_labels,
    damaged,
    first_readable,
    missing,
    parse_file,
    parse_stream,
)
from ._plain_pickle import load_plain

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
MD5 = "c32a1d4ab5d03f1284b67883e8d87530"

_TRAIN_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
_TEST_BATCHES = ["test_batch"]
_FOLDERS = "cifar-10-batches-bin", "cifar-10-batches-py", ".", "cifar10"
_ARCHIVES = [f"cifar-10-{kind}.tar{gz}" for kind in ("binary", "python") for gz in (".gz", "")]
_IMAGE_BYTES = 3 * 32 * 32

Batch = tuple[Bytes, Labels]


def _parse_binary(content: bytes) -> Batch:
    """Each record is a label and then the image."""
    if len(content) % (1 + _IMAGE_BYTES):
        raise ValueError(
            f"it is cut short or not CIFAR-10: {len(content)} bytes are no whole number of "
            f"records of {1 + _IMAGE_BYTES}"
        )
    records = numpy.frombuffer(content, numpy.uint8).reshape(-1, 1 + _IMAGE_BYTES)
    return records[:, 1:], checked_labels(records[:, 0])


def batch_of(fields: Any, key: str, classes: int) -> Batch:
    """From the dict of a Python batch, which has its labels under `key`."""
    if not isinstance(fields, dict) or not {"data", key} <= fields.keys():
        raise ValueError(f"it is not a CIFAR-{classes} batch, with 'data' and '{key}'")
    images, labels = numpy.asarray(fields["data"]), numpy.asarray(fields[key])
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError("its labels are not a list of integers")
    if images.dtype != numpy.uint8 or images.shape != (len(labels), _IMAGE_BYTES):
        raise ValueError(
            f"it has {len(labels)} labels but {images.dtype} data {list(images.shape)}"
        )
    return images, checked_labels(labels, classes)


def _parse(content: bytes) -> Batch:
    """A binary batch starts with a label, and no pickle starts with so small a byte."""
    if content[0] < ord("("):
        return _parse_binary(content)
    return batch_of(load_plain(content), "labels", len(CLASSES))


def _read_loose(base: Path, name: str) -> Batch | None:
    endings = ".bin", "", ".bin.gz", ".gz"
    paths = (base / folder / (name + ending) for folder in _FOLDERS for ending in endings)
    return first_readable(paths, lambda path: parse_file(path, _parse))


def _batch_files(archive: tarfile.TarFile, names: list[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """Only known names are taken, so a member cannot choose where it is written."""
    for member in archive:
        name = member.name.rpartition("/")[2].removesuffix(".bin")
        wanted = member.isfile() and name in names
        if wanted and (file := archive.extractfile(member)):
            yield name, file


def read_archive(
    path: Path, names: list[str], parse: Callable[[bytes], Content]
) -> dict[str, Content]:
    """The members of these names that it has, parsed."""
    # Unpacked first, so that no size that the archive merely states is set aside.
    content = io.BytesIO(parse_file(path, bytes))
    try:
        with tarfile.open(fileobj=content, mode="r:") as archive:
            return {
                name: parse_stream(f"{name} in {path}", file, parse)
                for name, file in _batch_files(archive, names)
            }
    except (tarfile.TarError, OverflowError, RecursionError):
        raise damaged(path, "it is cut short, or not a tar archive") from None


def _read_split(base: Path, train: bool) -> Batch:
    """A subset may end early, but a batch that is missing before the last is a mistake."""
    names = _TRAIN_BATCHES if train else _TEST_BATCHES
    found = {name: batch for name in names if (batch := _read_loose(base, name))}
    if len(found) < len(names):  # an archive also completes an unpacking that was interrupted
        archives = (base / name for name in _ARCHIVES)
        with contextlib.suppress(*([DatasetFileError] if found else [])):
            found = (
                first_readable(archives, lambda path: read_archive(path, names, _parse)) or {}
            ) | found
    needed = names[: max(len(found), 1)]
    for name in needed:
        if name not in found:
            raise missing(f"{name}.bin or {name}", (base / folder for folder in _FOLDERS))
    images, labels = zip(*(found[name] for name in needed), strict=True)
    return numpy.concatenate(images).reshape(-1, 3, 32, 32), numpy.concatenate(labels)


def _is_readable(base: Path, name: str) -> bool:
    with contextlib.suppress(DatasetFileError):
        return _read_loose(base, name) is not None
    return False


def _download(base: Path, url: str, md5: str) -> None:
    path = base / _ARCHIVES[0]
    download([url], path, md5)
    with tarfile.open(path) as archive:
        for name, file in _batch_files(archive, _TRAIN_BATCHES + _TEST_BATCHES):
            if not _is_readable(base, name):
                with written_whole(base / _FOLDERS[0] / f"{name}.bin") as target:
                    shutil.copyfileobj(file, target)


def load(root: Location, train: bool, source: tuple[str, str] | None) -> Batch:
    """Images [count, 3, 32, 32] and their labels. `source` is a URL and MD5 to fall back on."""
    base = Path(root).expanduser()
    try:
        return _read_split(base, train)
    except (FileNotFoundError, DatasetFileError):
        if source is None:
            raise
    _download(base, *source)
    return _read_split(base, train)
