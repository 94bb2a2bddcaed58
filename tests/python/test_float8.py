"""The two float8 dtypes: every code, the rounding between neighbours, and what they refuse."""

import io

import ml_dtypes
import numpy
import pytest

import novatorch
import novatorch.nn.functional as F
from novatorch import safetensors


@pytest.fixture(params=["float8_e4m3fn", "float8_e5m2"])
def name(request):
    return request.param


def every_code(name, device="cpu"):
    return novatorch.arange(256, device=device).byte().view(getattr(novatorch, name))


def codes_of(x):
    return x.cpu().view(novatorch.uint8).numpy()


def hard_values(name):
    """Each value and midpoint, the floats on both sides of them, and what is out of range."""
    values = numpy.arange(128, dtype="uint8").view(getattr(ml_dtypes, name)).astype("float32")
    values = values[numpy.isfinite(values)]
    values = numpy.append(values, 2 * values[-1] - values[-2])
    points = numpy.concatenate([values, (values[1:] + values[:-1]) / 2])
    others = numpy.float32([1e-45, 1e-30, 1e6, 3e38, numpy.inf, numpy.nan])
    near = [numpy.nextafter(points, numpy.float32(way)) for way in (0, numpy.inf)]
    positive = numpy.concatenate([points, *near, others])
    return numpy.concatenate([positive, -positive])


def expected_codes(values, name):
    if name == "float8_e4m3fn":  # ml_dtypes gives NaN beyond the range, and PyTorch saturates
        values = values.clip(-448, 448)
    with numpy.errstate(invalid="ignore"):
        codes = values.astype(getattr(ml_dtypes, name)).view("uint8")
    return numpy.where(numpy.isnan(values), 0x7F, codes)


@pytest.mark.parametrize("wide", ["float32", "float16", "bfloat16", "float64"])
def test_every_code_widens(name, wide, device):
    got = every_code(name, device).to(getattr(novatorch, wide)).cpu().float().numpy()
    want = numpy.arange(256, dtype="uint8").view(getattr(ml_dtypes, name)).astype("float32")
    numpy.testing.assert_array_equal(got, want)
    assert numpy.signbit(got[128])


def test_float32_rounds_to_nearest_even(name, device):
    values = hard_values(name)
    got = novatorch.tensor(values, device=device).to(getattr(novatorch, name))
    numpy.testing.assert_array_equal(codes_of(got), expected_codes(values, name))


@pytest.mark.parametrize("wide", ["float16", "bfloat16"])
def test_every_16_bit_value_rounds(name, wide, device):
    x = novatorch.arange(1 << 16).to(novatorch.uint16).view(getattr(novatorch, wide))
    got = x.to(device).to(getattr(novatorch, name))
    numpy.testing.assert_array_equal(codes_of(got), expected_codes(x.float().numpy(), name))


def test_rounding_limits_and_text_are_pytorchs(name, torch):
    if torch.__version__ < "2.13":
        pytest.skip("older releases turn an overflow of float8_e4m3fn into NaN")
    values = hard_values(name)
    ours = novatorch.tensor(values).to(getattr(novatorch, name))
    theirs = torch.tensor(values).to(getattr(torch, name))
    numpy.testing.assert_array_equal(ours.float().numpy(), theirs.float().numpy())
    assert repr(novatorch.finfo(ours.dtype)) == repr(torch.finfo(theirs.dtype))
    assert (repr(ours[50:60]), ours.type()) == (repr(theirs[50:60]), theirs.type())


def test_moves_keep_every_bit(name, device):
    x, rows = every_code(name, device).view(16, 16), novatorch.tensor([15, 7], device=device)
    moved = novatorch.cat([x.t().contiguous(), x[rows], F.embedding(rows, x), x.flip(0)])
    moved[rows] = x[:2]
    codes = codes_of(x)
    want = numpy.concatenate([codes.T, codes[[15, 7, 15, 7]], codes[::-1]])
    want[[15, 7]] = codes[:2]
    numpy.testing.assert_array_equal(codes_of(moved), want)


def test_factories_tests_and_choices(name, device):
    dtype = getattr(novatorch, name)
    x = novatorch.tensor([0.1, -2, float("nan")], dtype=dtype, device=device)
    assert (x == 0.1).tolist() == [True, False, False]
    assert novatorch.where(x.isnan(), 3, x.abs())[1:].tolist() == [2, 3]
    assert novatorch.full((1,), 1.01, dtype=dtype, device=device).item() == 1
    assert x[:2].sum(dtype=novatorch.float32).item() == x[0].item() - 2


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x,
        lambda x: x * 2,
        lambda x: x.float() - x,
        lambda x: x.exp(),
        lambda x: x.sum(),
        lambda x: x.max(),
        lambda x: x @ x,
        lambda x: x.softmax(0),
        lambda x: x.cumsum(0),
        lambda x: x.sort(),
        lambda x: x.normal_(),
        lambda x: F.layer_norm(x, (16,)),
        lambda x: x.index_add(0, novatorch.arange(16, device=x.device), x),
    ],
)
def test_arithmetic_is_refused(call, device):
    with pytest.raises(NotImplementedError, match="float8_e5m2, which has no arithmetic"):
        call(every_code("float8_e5m2", device).view(16, 16))


def test_a_round_trip_rounds_when_compiled_and_passes_gradients(name, device):
    def round_trip(x):
        return F.layer_norm(x, (64,)).to(getattr(novatorch, name)).float() * 2

    x = novatorch.linspace(-3, 3, 256, device=device).view(4, 64).requires_grad_()
    assert novatorch.equal(novatorch.compile(round_trip)(x), round_trip(x))
    (x.to(getattr(novatorch, name)).float() * 2).sum().backward()
    assert x.grad.unique().tolist() == [2]


def test_files_and_dlpack_cross_to_pytorch(name, torch, tmp_path):
    reference = pytest.importorskip("safetensors.torch")
    x, file = every_code(name), io.BytesIO()
    theirs = torch.from_dlpack(x)
    assert theirs.dtype == getattr(torch, name)
    assert novatorch.from_dlpack(theirs).dtype is x.dtype

    tensors = {"a": x, "b": x.view(novatorch.int8).clone(), "c": every_code("float8_e5m2")}
    safetensors.save_file(tensors, tmp_path / "x")
    twins = {key: torch.from_dlpack(value) for key, value in tensors.items()}
    assert (tmp_path / "x").read_bytes() == reference.save(twins)
    novatorch.save(x, file)
    file.seek(0)
    torch.save(torch.load(file), tmp_path / "x.pt")
    for loaded in safetensors.load_file(tmp_path / "x")["a"], novatorch.load(tmp_path / "x.pt"):
        assert loaded.dtype is x.dtype
        numpy.testing.assert_array_equal(codes_of(loaded), codes_of(x))


def test_numpy_and_the_default_dtype_refuse(name):
    with pytest.raises(TypeError, match=f"NumPy has no {name}"):
        every_code(name).numpy()
    with pytest.raises(TypeError, match="16 bits or more"):
        novatorch.set_default_dtype(getattr(novatorch, name))
