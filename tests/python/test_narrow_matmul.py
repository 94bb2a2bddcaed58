"""Products of int8 and float8, against float64."""

import os

import numpy as np
import pytest

import novatorch as nt
from novatorch import quant
from novatorch.cuda import matmul
from plans import having

E4M3, E5M2 = nt.float8_e4m3fn, nt.float8_e5m2
ON_STANDIN = "STANDIN_HEADERS" in os.environ


def values_of(x):
    return x.cpu().double().numpy()


def tensor_of(values, dtype, device, turned=False):
    """With `turned`, the columns are contiguous."""
    x = nt.from_numpy(np.ascontiguousarray(values.T if turned else values)).to(dtype).to(device)
    return x.t() if turned else x


def integers(shape, most, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-most, most + 1, shape).astype(float)


def powers_of_two(shape):
    return 2.0 ** integers(shape, 2)


@pytest.fixture
def kernel(request, device):
    """Forces a kernel, and checks that it ran if the GPU has it."""
    name = request.param
    if device == "cpu" and name:
        pytest.skip("the CPU has one kernel")
    needs = {"hopper": [(9, 0)], "mma": [(8, 0), (9, 0)]}.get(name.split("_")[0])
    if needs and nt.cuda.get_device_capability() not in needs:
        pytest.skip("this GPU may lack that kernel")
    with matmul.force_kernel(name):
        yield
    assert device == "cpu" or matmul.last_kernel().startswith(name)


def kernels(*names):
    return pytest.mark.parametrize("kernel", ["", *names], indirect=True)


# Whole runs with edges of tiles; more tiles than SMs; a k that is split.
SIZES = [(264, 400, 272), *([] if ON_STANDIN else [(2100, 4504, 400)]), (8, 72, 6000)]


@kernels("hopper_128x256_paired", "hopper_192x192_paired", "mma_128x128", "turing_64x64")
def test_int8_sums_are_exact(device, kernel):
    for m, n, k in SIZES:
        a, b = (integers(shape, 128).clip(max=127) for shape in ((m, k), (k, n)))
        got = nt._int_mm(tensor_of(a, nt.int8, device), tensor_of(b, nt.int8, device, True))
        assert got.dtype == nt.int32
        np.testing.assert_array_equal(values_of(got), a @ b)


def test_int8_sums_wrap(device):
    a = nt.full((1, 1 << 17), -128, dtype=nt.int8, device=device)
    assert nt._int_mm(a, a.t()).item() == -(1 << 31)


SCALED = {  # name: (the dtypes of a, b and the result, scales by line, a bias, fast sums)
    "rows": (E4M3, E4M3, nt.bfloat16, True, True, False),
    "forward": (E4M3, E4M3, nt.bfloat16, False, True, True),
    "gradient": (E5M2, E4M3, nt.float32, False, False, False),
    "int8": (nt.int8, nt.int8, nt.float16, True, True, False),
}


def check_scaled(device, size, form, turned=(False, True)):
    """All sums are small integers and all scales powers of two, so only the result is rounded."""
    (m, n, k), (a_dtype, b_dtype, dtype, by_line, has_bias, fast) = size, form
    a, b, bias = integers((m, k), 2), integers((k, n), 2, 1), integers((n,), 8) * has_bias
    rows, columns = (powers_of_two(s if by_line else (1, 1)) for s in ((m, 1), (1, n)))
    got = nt._scaled_mm(
        tensor_of(a, a_dtype, device, turned[0]),
        tensor_of(b, b_dtype, device, turned[1]),
        *(tensor_of(scale, nt.float32, device) for scale in (rows, columns)),
        tensor_of(bias, dtype, device) if has_bias else None,
        out_dtype=dtype,
        use_fast_accum=fast,
    )
    want = tensor_of(a @ b * rows * columns + bias, dtype, "cpu")
    assert got.dtype == dtype
    np.testing.assert_array_equal(values_of(got), values_of(want))


@kernels("hopper_128x256_paired", "hopper_128x192_paired", "mma_64x64", "turing_64x64")
@pytest.mark.parametrize("form", SCALED)
def test_scales_and_bias_meet_their_rows_and_columns(device, kernel, form):
    for size in SIZES[: None if form == "rows" else -1]:
        check_scaled(device, size, SCALED[form])


@pytest.mark.parametrize("turned", [(False, False), (True, True)])
@pytest.mark.parametrize("size", [(33, 65, 71), (1, 1, 1), (5, 3, 0), (0, 3, 16)])
def test_any_size_and_layout(device, size, turned):
    check_scaled(device, size, (E4M3, E5M2, nt.float32, True, True, False), turned)


@kernels("mma_64x64", "turing_64x64")
@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_code_keeps_its_value(device, kernel, dtype):
    codes = nt.zeros(256, 32, dtype=nt.uint8)
    codes[nt.arange(256), nt.arange(256) % 32] = nt.arange(256).to(nt.uint8)
    a, one = codes.view(dtype), nt.ones((), device=device)
    b = nt.ones(8, 32).to(dtype).to(device).t()
    got = nt._scaled_mm(a.to(device), b, one, one, out_dtype=nt.float32)
    np.testing.assert_array_equal(values_of(got)[:, 0], values_of(a).sum(1))


@kernels("hopper_128x256_paired", "mma_64x64")
def test_long_sums_keep_their_digits(device, kernel):
    """Fast sums, which drop all that is far below the total so far, would end near 2^16."""
    m, k = (64, 2048) if ON_STANDIN or device == "cpu" else (4096, 2048)
    row = np.where(np.arange(k) < 128, 0, 1.0)
    row[0] = 256
    a, one = tensor_of(np.tile(row, (m, 1)), E4M3, device), nt.ones((), device=device)
    got = nt._scaled_mm(a.to(E5M2), a.t(), one, one, out_dtype=nt.float32)
    assert np.all(values_of(got) == row @ row)


def test_views_with_offsets_and_steps(device):
    a, b, scales = integers((20, 70), 2), integers((70, 40), 2), powers_of_two((40, 1))
    x, y = tensor_of(a, E4M3, device), tensor_of(b, E5M2, device)
    rows = tensor_of(scales, nt.float32, device)
    got = nt._scaled_mm(x[:, 3:], y[3:, ::2], rows[::2], rows[1], out_dtype=nt.float32)
    np.testing.assert_array_equal(values_of(got), a[:, 3:] @ b[3:, ::2] * scales[::2] * scales[1])


@pytest.mark.parametrize("out_dtype", [None, "float32", "bfloat16"])
def test_scaled_mm_is_pytorchs(device, torch, out_dtype):
    def run(fw, where):
        a, b = (fw.tensor(integers((16, 32), 4, seed), device=where) for seed in range(2))
        scales = [fw.tensor(value, device=where) for value in (0.5, 3.0, 4.0)]
        y = fw._scaled_mm(
            a.to(fw.float8_e4m3fn),
            b.to(fw.float8_e5m2).t(),
            scale_a=scales[0],
            scale_b=scales[1],
            scale_result=scales[2],
            out_dtype=out_dtype and getattr(fw, out_dtype),
        )
        return str(y.dtype), y.float().tolist()

    assert run(nt, device) == run(torch, "cpu")


def test_compile_puts_a_formula_into_the_product(device, monkeypatch):
    monkeypatch.setenv("NOVATORCH_EPILOGUE_FROM", "1")
    a, b = (
        tensor_of(integers((136, 96), 2), E4M3, device),
        tensor_of(integers((96, 72), 2), E4M3, device, True),
    )
    skip, scale = nt.randn(136, 72, device=device), nt.full((136, 1), 0.5, device=device)

    def layer():
        return nt._scaled_mm(a, b, scale, scale[0], out_dtype=nt.bfloat16).relu() + skip

    assert nt.compile(layer)().tolist() == layer().tolist()
    assert device == "cpu" or having("_scaled_mm", "epilogue")


@kernels("simt_64x64")
@pytest.mark.parametrize("dtype", [nt.float32, nt.float16])
def test_each_block_of_mxfp8_has_its_own_scale(device, kernel, dtype):
    def operand(shape, float8, exponent):
        values, exponents = integers(shape, 3), integers((*shape[:-1], 4), 2) + exponent
        packed = tensor_of(values, float8, device), tensor_of(exponents + 127, nt.uint8, device)
        return quant.MXFP8(*packed), values * np.repeat(2.0**exponents, 32, -1)[..., : shape[-1]]

    (x, a), (weight, b) = operand((2, 70, 104), E5M2, 100), operand((72, 104), E4M3, -100)
    bias = integers((72,), 8)
    got = quant.mxfp8_linear(x, weight, tensor_of(bias, dtype, device), dtype)
    assert got.dtype == dtype
    np.testing.assert_array_equal(
        values_of(got), values_of(tensor_of(a @ b.T + bias, dtype, "cpu"))
    )


def test_bad_operands_are_named():
    x, one = nt.ones(4, 4), nt.ones(())
    codes = x.to(E4M3)
    for message, call in {
        "got float32 and int8": lambda: nt._int_mm(x, x.to(nt.int8)),
        r"\[4, 4\] and \[3, 4\]": lambda: nt._scaled_mm(codes, codes[:3], one, one),
        "float8_e4m3fn and int8": lambda: nt._scaled_mm(codes, x.to(nt.int8), one, one),
        r"scale_a .* as \[4, 1\]": lambda: nt._scaled_mm(codes, codes, x[0], one),
        "scale_b of float64": lambda: nt._scaled_mm(codes, codes, one, one.double()),
        r"x \[4, 4\] and weight \[4\]": lambda: quant.mxfp8_linear(
            *map(quant.pack_mxfp8, (x, x[0]))
        ),
        "each of 4 columns": lambda: nt._scaled_mm(codes, codes, one, one, x),
        "result dtype int32": lambda: nt._scaled_mm(codes, codes, one, one, out_dtype=nt.int32),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()
