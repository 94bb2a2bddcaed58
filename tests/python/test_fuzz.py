"""The parsers that are written in Python: short seeded fuzzing, and input past their limits."""

import gzip
import io
import pickle
import random
import zipfile

import pytest

import fuzz_targets
import novatorch
from novatorch.data import CIFAR10Dataset, DatasetFileError, MNISTDataset, _files
from novatorch.serialization import limits

RUNS = {"checkpoints": 4000, "datasets": 600}


def mutated(data, seeds, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        at, donor = draw.randrange(min(len(data), 600) + 1), draw.choice(seeds)
        start = draw.randrange(len(donor))
        piece = draw.choice([draw.randbytes(1), b"\xff", b"", donor[start : start + 40]])
        data[at : at + draw.choice([0, 1, 1, len(piece), 9999])] = piece
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fuzz_targets.TARGETS)
def test_a_damaged_file_gives_only_the_documented_errors(name):
    target, make_seeds = fuzz_targets.TARGETS[name]
    seeds, draw = make_seeds(), random.Random(0)
    for data in [*seeds, *(mutated(draw.choice(seeds), seeds, draw) for _ in range(RUNS[name]))]:
        target(data)


def call(name, arguments):
    return b"c" + name.replace(".", "\n").encode() + b"\n(" + arguments + b"tR"


TRILLION = b"I1000000000000\n"
ENDLESS = call("builtins.range", TRILLION)
PAST_A_LIMIT = {
    "zeroed bytes": (call("builtins.bytearray", TRILLION), "does not hold"),
    "a list of a range": (call("builtins.list", ENDLESS), "does not hold"),
    "an empty tensor": (call("torch.Tensor", TRILLION), "does not hold"),
    "endless arguments": (b"cbuiltins\nslice\n" + ENDLESS + b"R", "damaged"),
    "a deep key": (b"})" + b"\x85" * 1_000_000 + b"Ns", "500 levels"),
    "a key that doubles": (b"})" + b"2\x86" * 64 + b"Ns", "100,000,000 items"),
    "a long bytearray": (b"\x96" + (1 << 50).to_bytes(8, "little"), "damaged"),
    "long bytes": (b"\x8e" + (1 << 50).to_bytes(8, "little"), "damaged"),
}


@pytest.mark.parametrize("wrap", [fuzz_targets.archived, fuzz_targets.LEGACY_HEAD.__add__])
@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_small_checkpoint_cannot_ask_for_much(name, wrap):
    instructions, message = PAST_A_LIMIT[name]
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match=message):
        novatorch.load(io.BytesIO(wrap(instructions + b".")))


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_nor_can_a_batch_of_cifar(name, tmp_path):
    (tmp_path / "test_batch").write_bytes(b"\x80\x02" + PAST_A_LIMIT[name][0] + b".")
    with pytest.raises(DatasetFileError):
        CIFAR10Dataset(tmp_path, train=False)


def test_what_real_checkpoints_hold_is_within_the_limits(tmp_path):
    nested = ()
    for _ in range(100):
        nested = (nested, slice(1, 2))
    value = [nested, bytearray(b"ab"), b"", {1}, frozenset({2}), range(10**12)]
    for protocol in 2, 5:
        novatorch.save(value, tmp_path / "x", protocol)
        assert novatorch.load(tmp_path / "x") == value


def test_a_packed_checkpoint_loads_unless_its_pickle_is_too_large(monkeypatch):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", pickle.dumps("a" * 9999))
    assert novatorch.load(io.BytesIO(file.getvalue())) == "a" * 9999
    monkeypatch.setattr(limits, "MAX_PICKLE_BYTES", 9999)
    with pytest.raises(RuntimeError, match="over the limit"):
        novatorch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_data_set_past_its_limit_is_refused(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "_MOST_BYTES", 9999)
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(pack(bytes(10000)))
    with pytest.raises(DatasetFileError, match="more than the limit"):
        MNISTDataset(tmp_path, train=False)
