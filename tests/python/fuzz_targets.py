"""The parsers that are written in Python, as targets for a fuzzer.

A target takes any bytes. It may raise only what its function documents for a bad file.
test_fuzz.py tries a few mutations of the seeds, and tools/fuzz runs this file under Atheris.
"""

import contextlib
import gzip
import io
import pickle
import struct
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np

import novatorch
from novatorch.cli import CommandError
from novatorch.cli.train.text import read_text
from novatorch.data import CIFAR10Dataset, DatasetFileError, MNISTDataset

LEGACY_HEAD = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
SMALL = 1 << 16  # a view may repeat a few stored values any number of times


def _saved(value):
    novatorch.save(value, file := io.BytesIO())
    return file.getvalue()


def _pickle_of(value):
    return zipfile.ZipFile(io.BytesIO(_saved(value))).read("archive/data.pkl")


def checkpoint_seeds():
    x = novatorch.arange(6.0)
    values = [
        {"weight": novatorch.nn.Parameter(x.view(2, 3).t()), "tail": x[4:], "step": 3},
        [x.view(novatorch.uint16), x.shape, x.device, x.dtype, {1, 2}, b"ab", 1j, range(3)],
        novatorch.empty(2, 3, device="meta"),
    ]
    legacy = _pickle_of(x) + pickle.dumps(["0"], 2) + struct.pack("<q", 6) + x.numpy().tobytes()
    return [_saved(values[0]), LEGACY_HEAD + legacy, *map(_pickle_of, values)]


def archived(pickled):
    """A zip file's checksums would stop nearly every mutation short of the pickle."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        archive.writestr("archive/data/0", bytes(range(24)))
    return file.getvalue()


def _read_tensors(value):
    for item in value.values() if isinstance(value, dict) else [value]:
        if isinstance(item, novatorch.Tensor) and not item.is_meta and item.numel() < SMALL:
            item.detach().clone()


def checkpoints(data):
    is_whole = data.startswith((b"PK", LEGACY_HEAD[:8]))
    try:
        value = novatorch.load(io.BytesIO(data if is_whole else archived(data)), "cpu")
    except (RuntimeError, pickle.UnpicklingError):
        return
    _read_tensors(value)


def _idx(*shape):
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape) + bytes(np.prod(shape))


def _tar(name, content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


# An input's first byte says which file the rest is.
DATASET_FILES = [
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
    "test_batch",
    "cifar-10-python.tar.gz",
    "story.txt",
]


def dataset_seeds():
    batch = {"data": np.zeros((1, 3072), np.uint8), "labels": [np.int64(3)]}
    by_file = [
        [_idx(2, 3, 3), gzip.compress(_idx(2, 1, 1), mtime=0)],
        [_idx(2)],
        [bytes(3073), pickle.dumps(batch, 2), pickle.dumps(batch, 5), pickle.dumps({"data": []})],
        [
            gzip.compress(_tar("x/test_batch", bytes(3073)), mtime=0),
            _tar("test_batch", b"(.")[:1536],
        ],
        [("é word\r\n" * 80).encode(encoding) for encoding in ("utf-8-sig", "utf-16-be", "cp1252")],
    ]
    return [bytes([kind]) + seed for kind, seeds in enumerate(by_file) for seed in seeds]


def datasets(data):
    name = DATASET_FILES[data[0] % len(DATASET_FILES) if data else 0]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.suppress(DatasetFileError, FileNotFoundError, CommandError),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        files = (
            {DATASET_FILES[0]: _idx(2, 3, 3), DATASET_FILES[1]: _idx(2)} if "idx" in name else {}
        )
        for file, content in (files | {name: data[1:]}).items():
            Path(folder, file).write_bytes(content)
        if name == "story.txt":
            assert "\r" not in read_text(Path(folder, name))
            return
        dataset = (MNISTDataset if "idx" in name else CIFAR10Dataset)(folder, train=False)
        assert len(dataset.images) == len(dataset)
        assert all(image.ndim == 3 and 0 <= label <= 9 for image, label in dataset)


TARGETS = {"checkpoints": (checkpoints, checkpoint_seeds), "datasets": (datasets, dataset_seeds)}


def main():
    """The arguments are a target, the folder of its corpus, and libFuzzer's options."""
    import atheris

    target, seeds = TARGETS[sys.argv.pop(1)]
    if Path(sys.argv[1]).is_dir():
        for number, seed in enumerate(seeds()):
            Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("ignore")
    watched = "novatorch.serialization", "novatorch.data", "novatorch.cli.train.text", "pickle"
    for name, module in list(sys.modules.items()):
        if name.startswith(watched):
            owners = [module, *(v for v in vars(module).values() if isinstance(v, type))]
            for function in {v for o in owners for v in vars(o).values() if hasattr(v, "__code__")}:
                if function.__module__ == name:
                    atheris.instrument_func(function)
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
