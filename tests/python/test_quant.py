"""Packed formats and MXFP8 against ml_dtypes, and the linear layer on them against float64."""

import ml_dtypes
import numpy
import pytest

import novatorch
import novatorch.nn.functional as F
from novatorch import quant

FORMATS = {
    "int8": (8, numpy.int8),
    "int4": (4, ml_dtypes.int4),
    "fp8": (8, ml_dtypes.float8_e4m3fn),
    "fp6_e3m2": (6, ml_dtypes.float6_e3m2fn),
    "fp6_e2m3": (6, ml_dtypes.float6_e2m3fn),
}
TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 6e-3}


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    return getattr(novatorch, request.param)


def array(x):
    return x.detach().cpu().double().numpy()


def normal(*shape, dtype=novatorch.float32, device="cpu"):
    values = numpy.random.default_rng(shape).standard_normal(shape)
    return novatorch.tensor(values).to(dtype).to(device)


def values_of(format):
    bits, reference = FORMATS[format]
    return numpy.nan_to_num(
        numpy.arange(1 << bits, dtype="uint8").view(reference).astype("float32")
    )


def stream(codes, format):
    """The stored layout, as docs/quant.md gives it."""
    codes = numpy.pad(codes.astype("uint8"), [(0, 0), (0, -codes.shape[1] % 32)])
    bits = numpy.unpackbits(codes[..., None], -1, FORMATS[format][0], "little")
    return numpy.packbits(bits.reshape(len(codes), -1), -1, "little")


def nearest_codes(values, format):
    bits, reference = FORMATS[format]
    values = values.clip(values_of(format).min(), values_of(format).max())
    values = values.round() if "int" in format else values
    return values.astype(reference).view("uint8") & (1 << bits) - 1


def every_code_in_every_place(format, dtype, device, groups=1):
    count = len(values_of(format))
    codes = (numpy.arange(count)[:, None] + 7 * numpy.arange(64)) % count
    codes[codes % 128 == 127] *= format != "fp8"  # its two NaNs are no codes
    scales = novatorch.ones(count, groups, dtype=dtype, device=device)
    packed = novatorch.tensor(stream(codes, format), device=device)
    return quant.Packed(format, 64, packed, scales), values_of(format)[codes]


def test_every_code_unpacks(format, dtype, device):
    packed, want = every_code_in_every_place(format, dtype, device)
    got = array(quant.unpack(packed))
    numpy.testing.assert_array_equal(got, want)
    numpy.testing.assert_array_equal(numpy.signbit(got), numpy.signbit(want))


def test_every_code_multiplies(format, dtype, device):
    packed, want = every_code_in_every_place(format, dtype, device, groups=2)
    rows = novatorch.eye(64, dtype=dtype).to(device).split(16)
    got = numpy.concatenate([array(quant.linear(x, packed)) for x in rows])
    numpy.testing.assert_array_equal(got.T, want)


def test_rounding_between_neighbours(format, dtype, device):
    if dtype is novatorch.float32:
        values = numpy.unique(values_of(format))
        points = numpy.concatenate([values, (values[1:] + values[:-1]) / 2, values * 2])
        near = [numpy.nextafter(points, numpy.float32(way)) for way in (-numpy.inf, numpy.inf)]
        far = numpy.float32([1e-40, 3e38, numpy.inf, -numpy.inf, numpy.nan])
        x = novatorch.tensor(numpy.concatenate([points, *near, far]))[None]
    else:
        x = novatorch.arange(1 << 16).to(novatorch.uint16).view(dtype)[None]
    ones = novatorch.ones(1, 1, dtype=dtype, device=device)
    want = nearest_codes(numpy.nan_to_num(x.float().numpy()), format)
    got = quant.pack(x.to(device), format, scales=ones).codes.cpu().numpy()
    numpy.testing.assert_array_equal(got, stream(want, format))


@pytest.mark.parametrize("group_size", [32, 128, -1])
def test_scales_fit_each_group(format, dtype, group_size, device):
    x = normal(5, 1100, dtype=dtype) * novatorch.linspace(0, 3, 5)[:, None].to(dtype)
    packed = quant.pack(x.to(device), format, group_size)
    size = 1100 if group_size == -1 else group_size
    groups = numpy.pad(x.float().numpy(), [(0, 0), (0, -1100 % size)]).reshape(5, -1, size)
    low, high = groups.min(-1), groups.max(-1)
    extremes = numpy.where(-low > high, low, high)
    want = extremes / -8 if format == "int4" else abs(extremes) / values_of(format).max()
    want = novatorch.tensor(want).to(dtype).float().numpy()
    numpy.testing.assert_array_equal(array(packed.scales), want)

    scales = want.repeat(size, 1)[:, :1100]
    with numpy.errstate(invalid="ignore"):
        codes = nearest_codes(numpy.nan_to_num(x.float().numpy() / scales), format)
    numpy.testing.assert_array_equal(packed.codes.cpu().numpy(), stream(codes, format))
    unpacked = novatorch.tensor(values_of(format)[codes] * scales).to(dtype)
    numpy.testing.assert_array_equal(array(quant.unpack(packed)), array(unpacked))


def test_a_group_that_is_not_finite_stays_so(format, device):
    x = normal(2, 3, 64, device=device)
    x[0, 0, 3], x[1, 2, 40] = float("nan"), -float("inf")
    lost = quant.unpack(quant.pack(x, format, 32)).isnan().view(12, 32).sum(1)
    assert lost.tolist() == [32] + [0] * 10 + [32]


def close(got, want, tolerance):
    assert got.shape == want.shape
    assert abs(array(got) - array(want)).max() <= tolerance * abs(array(want)).max()


@pytest.mark.parametrize(
    ("batch", "rows", "columns", "group_size"),
    [
        (1, 37, 4384, None),
        (5, 70, 100, 64),
        (16, 33, 1184, None),
        (35, 20, 96, -1),
        (70, 9, 40, 32),
    ],
)
def test_linear(format, dtype, batch, rows, columns, group_size, device):
    x, bias = normal(batch, columns, dtype=dtype), normal(rows, dtype=dtype)
    weight = quant.pack(normal(rows, columns, dtype=dtype, device=device), format, group_size)
    want = F.linear(
        x.double(), quant.unpack(weight, novatorch.float32).cpu().double(), bias.double()
    )
    got = quant.linear(x.to(device), weight, bias.to(device))
    assert got.dtype is dtype
    close(got, want, TOLERANCES[dtype._name])


@pytest.mark.parametrize(("batch", "rows"), [(12, 4001), (40, 8001)])
def test_linear_with_enough_rows_for_large_blocks(batch, rows, device):
    x = normal(batch, 1056, dtype=novatorch.float16, device=device)
    weight = quant.pack(normal(rows, 1056, dtype=x.dtype, device=device), "int4")
    close(quant.linear(x, weight), F.linear(x.float(), quant.unpack(weight).float()), 1e-3)


@pytest.mark.parametrize(
    ("batch", "rows", "columns"),
    [(65, 130, 32), (129, 300, 2208), (1000, 4500, 1184), (20, 4100, 4128)],
)
def test_linear_with_many_rows(format, batch, rows, columns, device):
    if device == "cpu" or novatorch.cuda.get_device_capability() != (9, 0):
        batch, rows = min(batch, 129), min(rows, 40)  # Only Hopper's kernel depends on the rest.
    dtype = novatorch.float16 if batch % 2 else novatorch.bfloat16
    x, bias = (normal(*shape, dtype=dtype, device=device) for shape in ((batch, columns), (rows,)))
    weight = quant.pack(normal(rows, columns, dtype=dtype, device=device), format)
    want = F.linear(x.float(), quant.unpack(weight, novatorch.float32), bias.float())
    close(quant.linear(x, weight, bias), want, TOLERANCES[dtype._name])


@pytest.mark.parametrize("batch", [2, 30])
def test_gradients_and_odd_layouts(batch, device):
    weight = quant.pack(normal(50, 24, device=device).t(), "int4")
    results = []
    for product, operand in (quant.linear, weight), (F.linear, quant.unpack(weight)):
        x = normal(batch, 3, 101, device=device).requires_grad_()
        bias = normal(48, device=device).requires_grad_()
        y = product(x[..., 1::2], operand, bias[::2])
        y.square().sum().backward()
        results.append([y, x.grad, bias.grad])
    for got, want in zip(*results, strict=True):
        close(got, want, 1e-5)


def test_vectors_nothing_float64_and_autocast(device):
    weight = quant.pack(normal(8, 64, device=device), "int8")
    x = normal(65, device=device)[1:]
    close(quant.linear(x, weight), quant.unpack(weight) @ x, 1e-5)
    assert quant.linear(x.new_empty(0, 2, 64), weight).shape == (0, 2, 8)
    wide = weight._replace(scales=weight.scales.double())
    close(quant.linear(x.double(), wide), quant.unpack(weight) @ x, 1e-5)
    with novatorch.autocast(device, novatorch.bfloat16):
        assert quant.linear(x, weight).dtype is novatorch.bfloat16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: quant.pack(x, "int3"), "pass int8, int4"),
        (lambda x, w: quant.pack(x, "int4", 48), "power of two"),
        (lambda x, w: quant.pack(x.long(), "int4"), "floating point"),
        (lambda x, w: quant.pack(x[0, 0], "int4"), "with a column"),
        (lambda x, w: quant.pack(x, "int4", scales=x[:, :3]), "each row needs one scale"),
        (lambda x, w: quant.unpack(w._replace(format="int8")), "not rows of 128 values of int8"),
        (lambda x, w: quant.unpack(w._replace(scales=w.scales[1:])), "each row needs"),
        (lambda x, w: quant.unpack(w._replace(codes=w.codes.int())), "must be uint8"),
        (lambda x, w: quant.linear(x[:, 1:], w), "the same 'in'"),
        (lambda x, w: quant.linear(x.half(), w), "same dtype"),
        (lambda x, w: quant.linear(x, w, x[0]), "for 4 outputs"),
        (lambda x, w: quant.pack_mxfp8(x, novatorch.float16), "float8_e4m3fn or float8_e5m2"),
        (lambda x, w: quant.unpack_mxfp8(quant.pack_mxfp8(x)[0], w.codes), r"need \[4, 4\]"),
    ],
)
def test_bad_input_is_named(call, message):
    x = normal(4, 128)
    with pytest.raises((ValueError, RuntimeError), match=message):
        call(x, quant.pack(x, "int4"))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_mxfp8_follows_the_specification(name, dtype, device):
    reference = getattr(ml_dtypes, name)
    x = (normal(280, 70).double() * 2.0 ** novatorch.arange(-152, 128).double()[:, None]).to(dtype)
    x[140, 5], x[141, 69] = float("nan"), float("inf")
    values, scales = quant.pack_mxfp8(x.to(device), getattr(novatorch, name))

    blocks = numpy.pad(array(x), [(0, 0), (0, 26)]).reshape(280, 3, 32)
    largest, top = abs(blocks).max(-1), float(ml_dtypes.finfo(reference).max)
    with numpy.errstate(all="ignore"):
        exponents = (numpy.floor(numpy.log2(largest)) - numpy.floor(numpy.log2(top))).clip(-127)
        codes = numpy.where(numpy.isfinite(largest), exponents + 127, 255).astype("uint8")
        powers = codes.view(ml_dtypes.float8_e8m0fnu).astype("float64").repeat(32, 1)[:, :70]
        want = (array(x) / powers).clip(-top, top).astype(reference).astype("float64")
    numpy.testing.assert_array_equal(scales.cpu().numpy(), codes)
    numpy.testing.assert_array_equal(array(values), want)
    unpacked = quant.unpack_mxfp8(values, scales, novatorch.float64)
    numpy.testing.assert_array_equal(array(unpacked), want * powers)


def test_every_mxfp8_scale(device):
    scales = novatorch.arange(256, device=device).byte()[:, None]
    ones = novatorch.ones(256, 1, dtype=novatorch.float8_e4m3fn, device=device)
    want = scales.cpu().numpy().view(ml_dtypes.float8_e8m0fnu).astype("float64")
    numpy.testing.assert_array_equal(array(quant.unpack_mxfp8(ones, scales)), want)
