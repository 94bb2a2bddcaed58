"""The readers of MNIST and CIFAR-10, and their downloads, from a server on this machine."""

import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import re
import struct
import tarfile
import threading
from pathlib import Path

import numpy
import pytest

import novatorch
from novatorch.data import (
    CIFAR10Dataset,
    DataLoader,
    DatasetFileError,
    DownloadError,
    MNISTDataset,
    RandomDataset,
)

RANDOM = numpy.random.default_rng(0)
DIGITS = RANDOM.integers(256, size=(8, 28, 28), dtype="uint8")
PHOTOS = RANDOM.integers(256, size=(8, 3, 32, 32), dtype="uint8")
LABELS = numpy.array([5, 0, 4, 1, 9, 2, 1, 3], "uint8")
IMAGES_FILE, LABELS_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


MNIST_FILES = {
    IMAGES_FILE: idx(DIGITS),
    LABELS_FILE: idx(LABELS),
    "t10k-images-idx3-ubyte": idx(DIGITS[:3]),
    "t10k-labels-idx1-ubyte": idx(LABELS[:3]),
}
BINARY_BATCH = numpy.hstack([LABELS[:, None], PHOTOS.reshape(8, -1)]).tobytes()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def python_batch(protocol, labels=None):
    batch = {b"data": PHOTOS.reshape(8, -1), b"labels": labels or LABELS.tolist()}
    return pickle.dumps(batch, protocol)


def assert_holds(dataset, pixels):
    image, label = dataset[2]
    assert (image.dtype, label, type(label)) == (novatorch.float32, 4, int)
    want = pixels.reshape(8, -1, *pixels.shape[-2:]).astype("float32") / 255
    numpy.testing.assert_array_equal(image.numpy(), want[2])
    ((images, labels),) = DataLoader(dataset, 8)
    numpy.testing.assert_array_equal(images.numpy(), want)
    assert (labels.dtype, labels.tolist()) == (novatorch.int64, LABELS.tolist())


MNIST_FORMS = {
    "plain": lambda name, content: (name, content),
    "gzipped": lambda name, content: (f"{name}.gz", gzip.compress(content)),
    "unpacked-by-a-browser": lambda name, content: (f"{name}.gz", content),
    "gzipped-twice": lambda name, content: (f"{name}.gz", gzip.compress(gzip.compress(content))),
    "dotted": lambda name, content: (name.replace("-idx", ".idx"), content),
    "torchvision": lambda name, content: (f"MNIST/raw/{name}", content),
    "a-folder-each": lambda name, content: (f"{name}/{name}", content),
}


@pytest.mark.parametrize("form", MNIST_FORMS)
def test_mnist_as_people_have_it(tmp_path, form):
    write(tmp_path, dict(MNIST_FORMS[form](*file) for file in MNIST_FILES.items()))
    assert_holds(MNISTDataset(tmp_path), DIGITS)
    assert len(MNISTDataset(str(tmp_path), train=False)) == 3


BAD_MNIST = {
    "cut short: its header": (IMAGES_FILE, idx(DIGITS)[:-1]),
    "cut short\\.": (IMAGES_FILE, gzip.compress(idx(DIGITS))[:-20]),
    "too long": (LABELS_FILE, idx(LABELS) + b"\n"),
    "empty": (LABELS_FILE, b""),
    "web page": (LABELS_FILE, b"<!DOCTYPE html>"),
    "not an IDX file of images": (IMAGES_FILE, idx(LABELS)),
    "label 10": (LABELS_FILE, idx(LABELS + 5)),
    "7 labels": (LABELS_FILE, idx(LABELS[1:])),
}


@pytest.mark.parametrize("reason", BAD_MNIST)
def test_a_bad_mnist_file_is_named(tmp_path, reason):
    name, content = BAD_MNIST[reason]
    with pytest.raises(DatasetFileError, match=f"{name}.*{reason}"):
        MNISTDataset(write(tmp_path, MNIST_FILES | {name: content}))


def test_fashion_mnist_is_not_taken_for_digits(tmp_path):
    clothes = numpy.array([9, 0, 0, 3, 0, 2, 7, 2], "uint8")
    with pytest.raises(FileNotFoundError, match="download=True"):
        MNISTDataset(write(tmp_path, MNIST_FILES | {LABELS_FILE: idx(clothes)}))


CIFAR_FORMS = {
    "data_batch_1.bin": BINARY_BATCH,
    "cifar-10-batches-bin/data_batch_1.bin.gz": gzip.compress(BINARY_BATCH),
    "cifar-10-batches-py/data_batch_1": python_batch(2),
    "cifar10/data_batch_1": python_batch(4, list(LABELS)),
    "data_batch_1": python_batch(5),
    "cifar-10-python.tar.gz": archive({"cifar-10-batches-py/data_batch_1": python_batch(2)}),
}


@pytest.mark.parametrize("name", CIFAR_FORMS)
def test_cifar_as_people_have_it(tmp_path, name):
    assert_holds(CIFAR10Dataset(write(tmp_path, {name: CIFAR_FORMS[name]})), PHOTOS)


def test_cifar_as_python_2_pickled_it(tmp_path):
    def text(content):
        return b"T" + struct.pack("<i", len(content)) + content

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + b"J\xff\xff\xff\xff" * 2
    dtype += b"K\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    state = b"(K\x01K\x08M\x00\x0c\x86" + dtype + b"\x89" + text(PHOTOS.tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in LABELS) + b"e"
    batch = b"\x80\x02}(" + text(b"data") + array + state + text(b"labels") + labels + b"u."
    assert_holds(CIFAR10Dataset(write(tmp_path, {"data_batch_1": batch})), PHOTOS)


@pytest.mark.parametrize("name", CIFAR_FORMS)
def test_a_cut_cifar_file_is_named(tmp_path, name):
    with pytest.raises(DatasetFileError, match=re.escape(str(Path(name)))):
        CIFAR10Dataset(write(tmp_path, {name: CIFAR_FORMS[name][:9000]}))


def test_a_gap_among_the_cifar_batches_is_an_error(tmp_path):
    write(tmp_path, {f"data_batch_{n}.bin": BINARY_BATCH for n in (1, 3)})
    with pytest.raises(FileNotFoundError, match="data_batch_2"):
        CIFAR10Dataset(tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(DatasetFileError, match="mkdir, which is refused"):
        CIFAR10Dataset(write(tmp_path, {"data_batch_1": pickle.dumps(MakesAFolder())}))
    assert not (tmp_path / "made").exists()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server, at which both data sets are pointed."""
    files = {f"{name}.gz": gzip.compress(content) for name, content in MNIST_FILES.items()}
    checksums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    batches = archive({f"x/{name}.bin": BINARY_BATCH for name in ("data_batch_1", "test_batch")})
    folder = write(tmp_path / "served", files | {"cifar.tgz": batches})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNISTDataset, "mirrors", [f"{url}gone/", url])
        monkeypatch.setattr(MNISTDataset, "resources", checksums)
        monkeypatch.setattr(CIFAR10Dataset, "url", f"{url}cifar.tgz")
        monkeypatch.setattr(CIFAR10Dataset, "tgz_md5", hashlib.md5(batches).hexdigest())
        yield folder
        server.shutdown()


@pytest.mark.parametrize(("kind", "pixels"), [(MNISTDataset, DIGITS), (CIFAR10Dataset, PHOTOS)])
def test_a_download_brings_both_splits_once(served, tmp_path, capsys, kind, pixels):
    assert_holds(kind(tmp_path / "new", download=True), pixels)
    assert "100%" in capsys.readouterr().err
    assert len(kind(tmp_path / "new", train=False)) > 0
    kind(tmp_path / "new", download=True)
    assert capsys.readouterr().err == ""


def test_a_download_replaces_only_what_is_unreadable_and_loses_nothing(served, tmp_path):
    own = {IMAGES_FILE: idx(DIGITS[::-1]), f"MNIST/raw/{LABELS_FILE}.gz": b"damaged"}
    assert_holds(MNISTDataset(write(tmp_path / "root", own), download=True), DIGITS[::-1])
    assert (tmp_path / f"root/MNIST/raw/{LABELS_FILE}.gz.old").read_bytes() == b"damaged"


@pytest.mark.parametrize("reason", ["checksum", "not found"])
def test_a_failed_download_names_url_and_folder_and_leaves_no_file(served, tmp_path, reason):
    (served / "cifar.tgz").unlink()
    if reason == "checksum":
        write(served, {"cifar.tgz": b"something else"})
    folder = re.escape(str(tmp_path / "root"))
    with pytest.raises(DownloadError, match=f"http://127.0.0.1.*cifar.tgz.*{reason}.*{folder}"):
        CIFAR10Dataset(tmp_path / "root", download=True)
    assert not list(tmp_path.glob("root/*"))


def test_random_data_repeats_by_seed():
    first, again, other = (RandomDataset(20, (3, 4, 4), 5, seed) for seed in (1, 1, 2))
    assert first[19][0].tolist() == again[19][0].tolist() != other[19][0].tolist()
    ((images, labels),) = DataLoader(first, 20)
    assert images.shape == (20, 3, 4, 4)
    assert 0 <= images.min() < images.max() < 1
    assert set(labels.tolist()) <= set(range(5))


def test_cifar100_loose_packed_or_downloaded(served, tmp_path, monkeypatch):
    kind = pytest.importorskip("novatorch.vision").datasets.CIFAR100
    split = pickle.dumps({"data": PHOTOS.reshape(8, -1), "fine_labels": (LABELS * 11).tolist()})
    files = {"train": split, "test": split, "meta": pickle.dumps({"fine_label_names": ["apple"]})}
    files = {f"cifar-100-python/{name}": content for name, content in files.items()}
    packed = archive(files)
    write(served, {"cifar.tgz": packed})
    monkeypatch.setattr(kind, "url", CIFAR10Dataset.url)
    monkeypatch.setattr(kind, "tgz_md5", hashlib.md5(packed).hexdigest())
    with pytest.raises(FileNotFoundError, match="CIFAR-100"):
        kind(tmp_path / "new")
    loose = write(tmp_path / "loose", files)
    for dataset in (
        kind(loose),
        kind(tmp_path / "new", download=True),
        kind(tmp_path / "new", False),
    ):
        image, label = dataset[4]
        assert (label, dataset.class_to_idx) == (99, {"apple": 0})
        numpy.testing.assert_array_equal(image, PHOTOS[4].transpose(1, 2, 0))


def test_the_hub_builds_local_and_vision_models_and_fetches_no_code(tmp_path):
    (tmp_path / "hub_widths.py").write_text("INPUTS = 3")
    (tmp_path / "hubconf.py").write_text(
        "import novatorch, hub_widths\n"
        "def tiny(outputs): return novatorch.nn.Linear(hub_widths.INPUTS, outputs)"
    )
    assert novatorch.hub.load(tmp_path, "tiny", outputs=2, source="local").weight.shape == (2, 3)
    model = novatorch.hub.load("pytorch/vision:v0.10.0", "squeezenet1_1", num_classes=4)
    assert model.num_classes == 4
    with pytest.raises(NotImplementedError, match="Clone someone/model"):
        novatorch.hub.load("someone/model", "tiny")


def test_the_hub_checks_weights_and_keeps_them(served, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    novatorch.save({"x": novatorch.ones(2)}, served / "net-00.pth")
    content = (served / "net-00.pth").read_bytes()
    name = f"net-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    write(served, {name: content, "net-00.pth": b"other"})
    load = functools.partial(novatorch.hub.load_state_dict_from_url, check_hash=True)
    with pytest.raises(DownloadError, match="SHA256"):
        load(MNISTDataset.mirrors[1] + "net-00.pth")
    for _ in range(2):
        assert load(MNISTDataset.mirrors[1] + name)["x"].tolist() == [1, 1]
        (served / name).unlink(missing_ok=True)
    assert os.listdir(tmp_path / "hub" / "checkpoints") == [name]


def read_image(folder, name, image, **options):
    from novatorch.vision.datasets import ImageFolder

    (folder / "cells").mkdir()
    image.save(folder / "cells" / name, **options)
    return numpy.asarray(ImageFolder(folder)[0][0])[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<i4")]
)
def test_16_bit_grey_images_are_scaled_to_8_bits(tmp_path, name, dtype):
    image = pytest.importorskip("PIL.Image").fromarray(numpy.array([[0, 25700, 65535]], dtype))
    assert read_image(tmp_path, name, image) == [0, 100, 255]


@pytest.mark.parametrize(("white", "dtype"), [(1, "float32"), (70000, "int32"), (-5, "int32")])
def test_an_image_with_no_known_white_is_refused(tmp_path, white, dtype):
    image = pytest.importorskip("PIL.Image").fromarray(numpy.array([[0, white]], dtype))
    with pytest.raises(ValueError, match="pass a loader"):
        read_image(tmp_path, "a.tif", image)
