"""Finds and reads a data set's files in the forms that people keep them in."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TypeVar

import numpy
from numpy.typing import NDArray

Location = str | os.PathLike[str]
Bytes = NDArray[numpy.uint8]
Labels = NDArray[numpy.int64]
Content = TypeVar("Content")

_GZIP_MARK = b"\x1f\x8b"
_MOST_BYTES = 2**30  # far above any of these sets, and it stops a small file that unpacks for ever
_TOO_LARGE = "it holds more than the limit of 1 GiB"
_CHUNK_BYTES = 2**16
_NOT_DATA = {
    b"<": "it is a web page, saved by a download that failed",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive; unpack it",
}


class DatasetFileError(ValueError):
    """A data set's file is cut short, damaged or of another kind."""


def read_limited(file: IO[bytes] | gzip.GzipFile) -> bytes:
    """All that the file holds."""
    content = io.BytesIO()
    while part := file.read(_CHUNK_BYTES):
        content.write(part)
        if content.tell() > _MOST_BYTES:
            raise ValueError(_TOO_LARGE)
    return content.getvalue()


def _unpacked(content: bytes) -> bytes:
    """The name does not tell: browsers unpack a .gz as they save it, or pack it a second time."""
    for _ in range(2):
        if content.startswith(_GZIP_MARK):
            content = read_limited(gzip.GzipFile(fileobj=io.BytesIO(content)))
    if not content:
        raise ValueError("it is empty")
    for start, reason in _NOT_DATA.items():
        if content[:64].removeprefix(b"\xef\xbb\xbf").lstrip(b" \r\n").startswith(start):
            raise ValueError(reason)
    return content


def damaged(name: object, reason: object) -> DatasetFileError:
    """The error for a file that cannot be used."""
    return DatasetFileError(
        f"cannot read {name}: {reason}. Replace the file, or pass download=True for a fresh copy"
    )


def parse_stream(name: object, file: IO[bytes], parse: Callable[[bytes], Content]) -> Content:
    """Read a file that may be gzipped. `parse` raises ValueError to say why content is bad."""
    try:
        return parse(_unpacked(read_limited(file)))
    except EOFError:
        raise damaged(name, "it is cut short") from None
    except (ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise damaged(name, error) from None


def parse_file(path: Path, parse: Callable[[bytes], Content]) -> Content:
    """`parse_stream` for a path."""
    if path.stat().st_size > _MOST_BYTES:
        raise damaged(path, _TOO_LARGE)
    with path.open("rb") as file:
        return parse_stream(path, file, parse)


def first_readable(paths: Iterable[Path], read: Callable[[Path], Content]) -> Content | None:
    """None if no such file exists. If all that do are damaged, raises the first one's error."""
    failures = []
    for path in filter(Path.is_file, paths):
        try:
            return read(path)
        except DatasetFileError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


def missing(what: str, folders: Iterable[Path]) -> FileNotFoundError:
    """The error for a file that is nowhere."""
    return FileNotFoundError(
        f"found no {what} in {', '.join(map(str, folders))}. Put it there, or pass download=True"
    )


def checked_labels(labels: NDArray[numpy.integer], classes: int = 10) -> Labels:
    """Labels as int64, each the number of a class."""
    wrong = numpy.flatnonzero((labels < 0) | (labels >= classes))
    if wrong.size:
        raise ValueError(
            f"item {wrong[0]} has label {labels[wrong[0]]}, not one from 0 to {classes - 1}"
        )
    return labels.astype(numpy.int64)
