"""Reads MNIST, Fashion-MNIST and Kuzushiji-MNIST from IDX files."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from ._download import download as download_file
from ._files import (
    Bytes,
    DatasetFileError,
    Labels,
    Location,
    checked_labels,
    first_readable,
    missing,
    parse_file,
)

_TRAIN_FILES = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
_TEST_FILES = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


class Edition(NamedTuple):
    """One of the sets that share these file names."""

    name: str  # of its folder below the root, as in torchvision
    classes: list[str]
    mirrors: Sequence[str]
    resources: Sequence[tuple[str, str]]  # each file's name and MD5
    openings: tuple[str, ...] = ()  # the first labels of each split, by which it is recognised


def _resources(*checksums: str) -> list[tuple[str, str]]:
    names = (f"{name}.gz" for name in _TRAIN_FILES + _TEST_FILES)
    return list(zip(names, checksums, strict=True))


_NUMBERS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
DIGITS = Edition(
    "MNIST",
    [f"{digit} - {word}" for digit, word in enumerate(_NUMBERS)],
    ["https://ossci-datasets.s3.amazonaws.com/mnist/"],
    _resources(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    ("50419213", "72104149"),
)
FASHION = Edition(
    "FashionMNIST",
    [
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ],
    ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"],
    _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    ("90030272", "92116146"),
)
KUZUSHIJI = Edition(
    "KMNIST",
    ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"],
    ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"],
    _resources(
        "bdb82020997e1d708af4cf47b453dcf7",
        "e144d726b3acfaa3e44228e80efcd344",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "7320c461ea6c1c855c0b718fb2a4b134",
    ),
)


def _parse_idx(ndim: int, content: bytes) -> Any:
    """Images (3 dimensions) or labels (1): a mark, big-endian sizes, and then unsigned bytes."""
    header = struct.Struct(f">4s{ndim}I")
    mark = bytes([0, 0, 8, ndim])
    if not mark.startswith(content[:4]):
        raise ValueError(f"it is not an IDX file of {'labels' if ndim == 1 else 'images'}")
    if len(content) < header.size:
        raise EOFError
    shape = header.unpack_from(content)[1:]
    held, promised = len(content) - header.size, math.prod(shape)
    if held != promised:
        fault = "cut short" if held < promised else "too long"
        raise ValueError(f"it is {fault}: its header promises {promised} bytes and {held} follow")
    values = numpy.frombuffer(content, numpy.uint8, offset=header.size).reshape(shape)
    return checked_labels(values) if ndim == 1 else values.copy()


def _read(folders: Sequence[Path], name: str) -> Any:
    """The file's content from the first folder that has it, or None."""
    dotted = name.replace("-idx", ".idx")  # the name inside the .gz, which some unpackers use
    spellings = [name, f"{name}.gz", dotted, f"{dotted}.gz", f"{name}/{name}", f"{name}/{dotted}"]
    parse = functools.partial(_parse_idx, 1 if "labels" in name else 3)
    paths = (folder / spelling for folder in folders for spelling in spellings)
    return first_readable(paths, lambda path: parse_file(path, parse))


def _read_or_none(folders: Sequence[Path], name: str) -> Any:
    try:
        return _read(folders, name)
    except DatasetFileError:
        return None


def _holds_other_edition(folder: Path, edition: Edition) -> bool:
    others = [other for other in (DIGITS, FASHION) if other.name != edition.name]
    for split, (_, name) in enumerate((_TRAIN_FILES, _TEST_FILES)):
        labels = _read_or_none([folder], name)
        opening = "" if labels is None else "".join(map(str, labels[:8]))
        if any(opening == other.openings[split] for other in others):
            return True
    return False


def _read_split(folders: Sequence[Path], train: bool) -> tuple[Bytes, Labels]:
    names = _TRAIN_FILES if train else _TEST_FILES
    images, labels = contents = [_read(folders, name) for name in names]
    for name, content in zip(names, contents, strict=True):
        if content is None:
            raise missing(f"{name} or {name}.gz", folders)
    if len(images) != len(labels):
        raise DatasetFileError(
            f"{names[0]} holds {len(images)} images but {names[1]} {len(labels)} labels, in "
            f"{', '.join(str(folder) for folder in folders if folder.is_dir())}; "
            "keep only the pair that belongs together"
        )
    return images, labels


def load(edition: Edition, root: Location, train: bool, download: bool) -> tuple[Bytes, Labels]:
    """Images [count, rows, columns] and their labels."""
    base = Path(root).expanduser()
    own = base / edition.name / "raw"
    shared = [base, base / "raw", base / edition.name, base / edition.name.lower()]
    folders = [own, *(folder for folder in shared if not _holds_other_edition(folder, edition))]
    try:
        return _read_split(folders, train)
    except (FileNotFoundError, DatasetFileError) as error:
        if not download:
            if base not in folders:
                error.add_note(f"The files in {base} have these names, but are not {edition.name}.")
            raise
    # Both splits: scripts often ask for a download only with the first.
    for name, md5 in edition.resources:
        if _read_or_none(folders, name.removesuffix(".gz")) is None:
            download_file([mirror + name for mirror in edition.mirrors], own / name, md5)
    return _read_split(folders, train)
