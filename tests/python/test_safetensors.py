import numpy as np
import pytest

import novatorch
from novatorch import nn, safetensors
from twins import array, assert_same

DTYPES = (
    "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 "
    "complex64"
)


def sample(fw):
    tensors = {name: fw.arange(6).reshape(2, 3).to(getattr(fw, name)) for name in DTYPES.split()}
    return tensors | {'é "/\n': fw.tensor(1.5), "empty": fw.zeros(0, 3)}


@pytest.mark.parametrize("metadata", [None, {"note": "naïve\t😀"}])
def test_files_equal_the_reference_librarys_byte_for_byte(metadata, torch, tmp_path):
    reference = pytest.importorskip("safetensors.torch")
    ours, again, theirs = (
        tmp_path / f"{name} ü.safetensors" for name in ("ours", "again", "theirs")
    )
    safetensors.save_file(sample(novatorch), ours, metadata)
    reference.save_file(sample(torch), theirs, metadata)
    safetensors.save_file(safetensors.load_file(theirs), again, metadata)
    assert ours.read_bytes() == again.read_bytes() == theirs.read_bytes()
    with safetensors.safe_open(theirs, "pt") as file:
        assert (file.keys(), file.metadata()) == (sorted(sample(torch)), metadata)


def test_views_and_parameters_of_any_device_are_saved_by_value(device, tmp_path):
    base = nn.Parameter(novatorch.arange(12.0, device=device).view(3, 4))
    tensors = {"base": base, "part": base.t()[1::2]}
    safetensors.save_file(tensors, tmp_path / "x")
    loaded = safetensors.load_file(tmp_path / "x", device)
    assert loaded["part"].device.type == device
    assert_same(loaded, tensors, 0)


def test_a_tied_weight_is_stored_once(tmp_path):
    def tied():
        model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
        model[1].weight = model[0].weight
        return model

    first, second = tied(), tied()
    safetensors.save_model(first, tmp_path / "x")
    assert list(safetensors.load_file(tmp_path / "x")) == ["0.weight"]
    assert safetensors.load_model(second, tmp_path / "x") == ([], [])
    np.testing.assert_array_equal(array(second[1].weight), array(first[1].weight))


@pytest.mark.parametrize(
    "contents,message",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(20), "PyTorch checkpoint"),
    ],
)
def test_another_kind_of_file_is_named(contents, message, tmp_path):
    (tmp_path / "x").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        safetensors.load_file(tmp_path / "x")


def test_bad_arguments_write_nothing(tmp_path):
    x = novatorch.ones(1)
    for tensors, metadata in (
        ({"a": 1}, None),
        ({"a": x}, {"step": 1}),
        ({"a\0b": x}, None),
        ({"__metadata__": x}, None),
    ):
        with pytest.raises((ValueError, TypeError), match="save"):
            safetensors.save_file(tensors, tmp_path / "x", metadata)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(FileNotFoundError):
        safetensors.load_file(tmp_path / "x")
