"""Checkpoints and DLPack, between novatorch, PyTorch and NumPy."""

import argparse
import collections
import io
import os
import pickle
import weakref

import numpy as np
import pytest

import novatorch as nt


def contents(fw):
    base = fw.arange(12.0).view(3, 4)
    dtypes = fw.bool, fw.uint8, fw.int16, fw.int64, fw.half, fw.bfloat16, fw.double, fw.complex64
    return {
        "views": collections.OrderedDict(base=base, part=base.t()[1:, ::2]),
        "dtypes": [base.to(dtype) for dtype in dtypes],
        "odd": [
            fw.zeros(0, 2),
            fw.tensor(3),
            fw.ones(1).expand(3),
            fw.tensor([7], dtype=fw.uint16),
        ],
        "parameter": fw.nn.Parameter(base.clone()),
        "plain": (
            1,
            2**70,
            0.5,
            None,
            "naïve",
            b"\xff\x00",
            {1},
            fw.float16,
            base.shape,
            fw.device("cpu"),
        ),
    }


def check_contents(fw, loaded):
    assert repr(loaded) == repr(contents(fw))
    loaded["views"]["base"][0, 1] = -1
    assert loaded["views"]["part"][0, 0] == -1


@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoint_comes_back_whole(tmp_path, mmap):
    nt.save(contents(nt), tmp_path / "a.pt")
    for _ in range(2):
        check_contents(nt, nt.load(tmp_path / "a.pt", mmap=mmap))


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_reads_ours(tmp_path, torch, mmap):
    nt.save(contents(nt), tmp_path / "a.pt")
    check_contents(torch, torch.load(tmp_path / "a.pt", weights_only=True, mmap=mmap))


@pytest.mark.parametrize("zipped", [True, False])
def test_we_read_pytorchs(torch, zipped):
    file = io.BytesIO()
    torch.save(contents(torch), file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    check_contents(nt, nt.load(file))


def test_map_location_chooses_the_device(tmp_path, device):
    path = tmp_path / "a.pt"
    nt.save(nt.ones(2, device=device), path)
    assert nt.load(path).device.type == device
    assert nt.load(path, "meta").is_meta
    assert nt.load(path, {str(nt.load(path).device): "meta"}).is_meta
    assert nt.load(path, lambda storage, location: storage).is_cpu
    with pytest.raises(RuntimeError, match="map_location='cpu'"):
        nt.load(path, "cuda:9")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("weights_only", [None, True, False])
def test_loading_never_calls_what_the_file_names(tmp_path, weights_only):
    nt.save({"weights": MakesFolder(tmp_path / "made")}, tmp_path / "a.pt")
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        nt.load(tmp_path / "a.pt", weights_only=weights_only)
    assert not (tmp_path / "made").exists()


def test_more_than_weights_loads_only_when_allowed(tmp_path):
    path, layer = tmp_path / "a.pt", nt.nn.Sequential(nt.nn.Linear(2, 2), nt.nn.ReLU())
    nt.save(argparse.Namespace(rate=0.5), path)
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        nt.load(path)
    with nt.serialization.safe_globals([argparse.Namespace]):
        assert nt.load(path).rate == 0.5
    nt.save([layer, np.arange(3), np.float64(2)], path)
    twin, array, number = nt.load(path, weights_only=False)
    assert twin(nt.ones(2)).equal(layer(nt.ones(2))) and array.tolist() == [0, 1, number]


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "a.pt"
    nt.save(nt.ones(1), path)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        nt.save([nt.zeros(1), lambda: None], path)
    assert nt.load(path).item() == 1 and os.listdir(tmp_path) == ["a.pt"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data.replace(b"\x00\x00\x80?", b"\x00\x00\x00\x00"), "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"\n<!DOCTYPE html>", "web page"),
        (lambda data: b"\x02" + bytes(7) + b"{}", "safetensors"),
        (lambda data: pickle.dumps([1]), "not a checkpoint"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, damage, message):
    path = tmp_path / "a.pt"
    nt.save(nt.ones(9), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RuntimeError, match=message):
        nt.load(path)


def test_dlpack_shares_memory_with_numpy_and_frees_it():
    array = np.arange(6.0).reshape(2, 3).T
    x = nt.from_dlpack(array)
    back = np.from_dlpack(x[1:])
    back[0, 1] = -1
    assert array[1, 1] == x[1, 1].item() == -1
    reference, unused = weakref.ref(array), nt.to_dlpack(x)
    del array, x, back, unused
    assert reference() is None


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16", "float32", "complex64"])
def test_dlpack_shares_memory_with_pytorch(dtype, device, torch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    x = nt.ones(3, 2, dtype=getattr(nt, dtype), device=device).t()
    theirs = torch.from_dlpack(x)
    back = nt.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))
    assert theirs.tolist() == x.tolist() and theirs.stride() == back.stride() == (1, 2)
    assert x.data_ptr() == theirs.data_ptr() == back.data_ptr() == nt.from_dlpack(theirs).data_ptr()
