"""`save` and `load`, and checkpoints that go between novatorch and PyTorch."""

import argparse
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import os
import pathlib
import pickle
import random
import re
import subprocess
import sys
import typing
import uuid

import numpy as np
import pytest

import novatorch as nt
from novatorch import nn


def contents(fw):
    base = fw.arange(12.0).view(3, 4)
    dtypes = fw.bool, fw.uint8, fw.int16, fw.int64, fw.half, fw.bfloat16, fw.double, fw.complex64
    dtypes += fw.complex128, fw.uint64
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


def reloaded(value, by=nt, **options):
    file = io.BytesIO()
    by.save(value, file, **options)
    file.seek(0)
    return nt.load(file, weights_only=False)


class Phase(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Shape:
    width: int


@dataclasses.dataclass
class Settings:
    class Inner(typing.NamedTuple):
        depth: int

    parts: list


class Attributes(dict):
    __getattr__ = dict.__getitem__


class History(collections.OrderedDict):
    pass


@pytest.mark.parametrize("protocol", [2, 5])
def test_ordinary_data_comes_back(protocol):
    moment = datetime.datetime(2024, 1, 2, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    values = [
        *(moment, moment.date(), moment.time(), decimal.Decimal("1.5"), fractions.Fraction(1, 3)),
        *(uuid.UUID(int=5), pathlib.Path("a/b"), re.compile("a+"), array.array("f", [1]), ...),
        *(collections.deque([1.0], 5), collections.defaultdict(list, a=[1]), str, tuple),
        *(Phase.TRAIN, {Shape(2): Settings([Settings.Inner(3)])}, Attributes(a=1), History(a=1)),
        *(np.float32, np.dtype("i2"), np.eye(2), np.array([None, "a"]), np.ma.array([1], mask=[1])),
        *(nt.nn.ReLU, nt.tanh, functools.partial(nn.functional.gelu, approximate="tanh")),
    ]
    assert repr(reloaded(values, pickle_protocol=protocol)) == repr(values)


def test_generators_go_on_where_they_were():
    generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]
    assert [g.random() for g in reloaded(generators)] == [g.random() for g in generators]
    generator = nt.Generator().manual_seed(3)
    assert nt.rand(2, generator=reloaded(generator)).equal(nt.rand(2, generator=generator))


class Hooked(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.register_forward_hook(self.double)

    def double(self, module, inputs, output):
        return output * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 1),
        lambda: nn.utils.weight_norm(nn.Linear(8, 2)),
        lambda: nn.utils.spectral_norm(nn.Linear(8, 2)),
        lambda: nn.Sequential(nn.LazyLinear(4), nn.LayerNorm(4), nn.GELU()),
        lambda: nt.optim.swa_utils.AveragedModel(nn.Linear(8, 2)),
        lambda: nt.quant.quantize(nn.Sequential(nn.Linear(8, 2)), "int8"),
        Hooked,
    ],
)
def test_layers_come_back(make):
    layer, x = make().eval(), nt.randn(3, 2, 8)
    twin = reloaded(layer)
    results = [(nt.manual_seed(0), model(x))[1] for model in (layer, twin)]
    assert results[0].equal(results[1])


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "NAdam"])
def test_a_model_with_its_optimizer_and_schedule_trains_on(name):
    def step(model, optimizer, schedule, scaler):
        optimizer.zero_grad()
        scaler.scale(model(nt.ones(2)).square().sum()).backward()
        scaler.step(optimizer), scaler.update(), schedule.step()
        return model.weight.tolist()

    model = nn.Linear(2, 2)
    optimizer = getattr(nt.optim, name)(model.parameters(), 0.1)
    parts = model, optimizer, nt.optim.lr_scheduler.StepLR(optimizer, 1), nt.amp.GradScaler("cpu")
    step(*parts)
    assert step(*reloaded(parts)) == step(*parts)


class Reduces:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


class Opens(nn.Module):
    def __init__(self, path="never"):
        raise AssertionError


class Cleans:
    def __del__(self):
        pass


@pytest.mark.parametrize(
    "value",
    [
        Reduces(Opens, ("a",)),
        Reduces(functools.partial(Opens), ()),
        Reduces(np.random._pickle.__generator_ctor, ("a", Opens)),
        Reduces(np.ndarray, ((1,), "O", bytes(8))),
        Reduces(nn.functional.relu, (nt.ones(1),)),
        *(os.mkdir, nt.save, Cleans(), subprocess.Popen),
    ],
)
def test_a_class_is_not_called_and_one_that_acts_by_itself_is_refused(value):
    with pytest.raises(pickle.UnpicklingError, match="add_safe_globals"):
        reloaded(value)


def test_pytorchs_version_generator_and_missing_checksums_are_read(torch):
    torch.serialization.set_crc32_options(False)
    try:
        values = [torch.__version__, torch.ones(2), torch.strided, torch.Generator()]
        version, ones, layout, generator = reloaded(values, by=torch)
    finally:
        torch.serialization.set_crc32_options(True)
    assert (version, ones.tolist(), layout) == (str(torch.__version__), [1, 1], nt.strided)
    drawn = torch.rand(3, generator=values[-1])
    assert nt.rand(3, generator=generator).tolist() == drawn.tolist()


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", "sparse_csc"])
def test_a_sparse_tensor_goes_both_ways(torch, tmp_path, layout):
    dense = torch.tensor([[0.0, 2, 0], [3, 0, 4]])
    sparse = reloaded({"a": dense.to_sparse(layout=getattr(torch, layout))}, by=torch)["a"]
    assert sparse.to_dense().tolist() == dense.tolist()
    assert sparse.layout == getattr(nt, layout) and sparse.sum() == 9
    nt.save(sparse, tmp_path / "a.pt")
    again = torch.load(tmp_path / "a.pt")
    assert again.layout == getattr(torch, layout) and again.to_dense().equal(dense)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_with_blocks_is_kept_as_it_was_stored(torch, tmp_path):
    nt.save(reloaded(torch.eye(4).to_sparse_bsr(2), by=torch), tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt").to_dense().equal(torch.eye(4))


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_a_storage_is_saved_with_the_tensors_over_it(torch, tmp_path):
    x = nt.arange(4.0)
    nt.save([x[1:], x.storage()], tmp_path / "a.pt")
    for fw in nt, torch:
        view, storage = fw.load(tmp_path / "a.pt")
        view.zero_()
        assert isinstance(storage, fw.FloatStorage) and storage.tolist() == [0] * 4


def test_loading_needs_a_tensors_memory_once(tmp_path):
    nt.save(nt.ones(2**24), tmp_path / "a.pt")
    program = """
import novatorch, sys
def peak():
    if sys.platform == "win32":
        import psutil
        return psutil.Process().memory_info().peak_wset / 1024
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
before, x = peak(), novatorch.load(sys.argv[1])
print((peak() - before) * 1024 / x.nbytes)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.pt"])) < 1.3


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_long_list_of_numbers_keeps_its_values_and_identity(protocol):
    numbers, file = [0.5, -(2**70), True, 3] * 600, io.BytesIO()
    nt.save([numbers, "between", numbers], file, pickle_protocol=protocol)
    first, _, second = nt.load(io.BytesIO(file.getvalue()))
    assert first is second and repr(first) == repr(numbers)


def test_a_plain_pickle_of_the_first_release_opens():
    """In a new process, which has imported none of the modules that it names."""
    program = """if True:
        import pickle, sys
        old = pickle.load(open(sys.argv[1], "rb"))
        x = old["tensor"].float()
        print(old["max"].indices.tolist(), old["layer"](x).flatten().tolist(), end=" ")
        print(round(old["distribution"].log_prob(x[0, 0]).item(), 3), end=" ")
        print(old["transform"](x[None]).item())
    """
    path = pathlib.Path(__file__).parents[1] / "data" / "pickled-by-0.1.0.pkl"
    pytest.importorskip("PIL")
    output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert output.strip() == "[1, 0] [3.0, 7.0] -0.919 1.0"
