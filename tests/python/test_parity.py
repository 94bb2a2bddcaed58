"""Runs the tables of parity/. NOVATORCH_TEST_VARIANTS, such as "float32 strided", narrows them."""

import importlib
import os
import pkgutil
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import novatorch
import parity

CASES = {
    f"{family.name}-{name}": case
    for family in pkgutil.iter_modules(parity.__path__)
    for name, case in importlib.import_module(f"parity.{family.name}").CASES.items()
}
WANTED = os.environ.get("NOVATORCH_TEST_VARIANTS", "").split() or parity.VARIANTS
TOLERANCES = {
    "float64": 1e-9,
    "float32": 2e-5,
    "complex64": 2e-5,
    "complex128": 1e-9,
    "float16": 5e-3,
    "bfloat16": 4e-2,
}
REFUSALS = RuntimeError, TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError
STEP = 1e-5  # of central differences in float64
NEEDS_PYTORCH_2_13 = {"foreach-others", "rare_layers-linear_cross_entropy"}
PYTORCH_ALONE_RAISES = {
    (name, variant)
    for variant, names in parity.PYTORCH_ALONE_RAISES.values()
    for name in names.split()
}


class Values(NamedTuple):
    array: np.ndarray
    dtype: str
    requires_grad: bool


def reshape_inputs(inputs, change):
    if change == "0-d":
        return [item.reshaped(()) for item in inputs]
    if change == "empty" and inputs[0].shape:
        emptied = inputs[0].shape[0]
        return [
            item.reshaped(tuple(size * (size != emptied) for size in item.shape)) for item in inputs
        ]
    return inputs


def dense_tensor(fw, values, dtype, device):
    """An empty array has strides of 0, which PyTorch keeps and then refuses in some views."""
    return fw.tensor(values, dtype=dtype, device=device).clone(memory_format=fw.contiguous_format)


def make_tensor(fw, values, dtype, device, strided):
    values = np.asarray(values)
    if dtype == "int64" and values.dtype.kind == "f":
        values = np.nan_to_num(values * 3, posinf=9, neginf=-9).round()
    if not strided:
        return dense_tensor(fw, values, getattr(fw, dtype), device)
    pairs = np.ascontiguousarray(np.stack([np.zeros_like(values.T), values.T], -1))
    padded = fw.tensor(pairs, dtype=getattr(fw, dtype), device=device)
    return padded[..., 1].permute(tuple(reversed(range(values.ndim))))


def make_inputs(fw, case, variant, device):
    dtype, change = parity.VARIANTS[variant]
    rng, tensors = np.random.default_rng(0), []
    for item in reshape_inputs(case.inputs, change):
        values = item.draw(rng, item.shape)
        x = make_tensor(fw, values, item.dtype or dtype, device, change == "strided")
        tensors.append(x.requires_grad_(case.gradient and not item.dtype and dtype != "int64"))
    return tensors


def flatten(result):
    if isinstance(result, tuple | list):
        return [len(result), *(leaf for item in result for leaf in flatten(item))]
    return [result]


def read(fw, value):
    if not isinstance(value, fw.Tensor):
        return value if isinstance(value, int | float | complex) else str(value)
    dtype = str(value.dtype).removeprefix("torch.")
    host = value.detach().cpu().clone()
    array = (host.float() if dtype == "bfloat16" else host).numpy()
    return Values(array, dtype, value.requires_grad)


def differentiate(fw, outputs, inputs, create_graph):
    """The gradients of a fixed random mix of the outputs; zeros where there is none."""
    variables = [x for x in inputs if x.requires_grad]
    roots, weights = [], []
    for seed, y in enumerate(outputs):
        if isinstance(y, fw.Tensor) and y.requires_grad:
            roots.append(fw.view_as_real(y.clone()) if y.is_complex() else y)
            values = np.random.default_rng(seed + 1).standard_normal(tuple(roots[-1].shape))
            weights.append(dense_tensor(fw, values, roots[-1].dtype, y.device))
    if not roots or not variables:
        return [fw.zeros_like(x) for x in variables]
    return fw.autograd.grad(
        roots, variables, weights, create_graph=create_graph, materialize_grads=True
    )


def run(fw, case, variant, device, order):
    inputs = make_inputs(fw, case, variant, device)
    outputs = flatten(case.call(fw, *inputs))
    results = {f"output {i}": read(fw, y) for i, y in enumerate(outputs)} if order == 1 else {}
    for step in range(order):
        outputs = differentiate(fw, outputs, inputs, create_graph=step + 1 < order)
    for i, gradient in enumerate(outputs):
        results[f"gradient {i} of order {order}"] = read(fw, gradient.detach())
    return results


def compare(got, want, least_tolerance, factor):
    assert got.keys() == want.keys()
    for name, reference in want.items():
        ours = got[name]
        if not isinstance(reference, Values):
            assert type(ours) is type(reference), name
            if isinstance(reference, float | complex):
                reference = pytest.approx(reference, rel=least_tolerance, nan_ok=True)
            assert ours == reference, name
            continue
        assert isinstance(ours, Values), name
        assert (ours.array.shape, *ours[1:]) == (reference.array.shape, *reference[1:]), name
        if reference.dtype not in TOLERANCES:
            np.testing.assert_array_equal(ours.array, reference.array, name)
            continue
        tolerance = factor * max(least_tolerance, TOLERANCES[reference.dtype])
        scale = (
            np.abs(reference.array[np.isfinite(reference.array)]).mean() if ours.array.size else 0
        )
        atol = tolerance * max(1, scale)
        np.testing.assert_allclose(ours.array, reference.array, tolerance, atol, err_msg=name)


def attempt(*arguments):
    """The results of `run`, or None if the call is refused."""
    try:
        return run(*arguments)
    except REFUSALS:
        return None


def with_inputs(case, change):
    """The case, with `change(fw, position, x)` applied to each input of the variant's dtype."""

    def call(fw, *inputs):
        free = [i for i, item in enumerate(case.inputs) if not item.dtype]
        changed = {i: change(fw, position, inputs[i]) for position, i in enumerate(free)}
        return case.call(fw, *(changed.get(i, x) for i, x in enumerate(inputs)))

    return parity.Case(call, *case.inputs, gradient=case.gradient)


def in_float32(torch, case, variant, got):
    """Our results, with the values that PyTorch gives once the inputs are widened."""
    want = run(torch, with_inputs(case, lambda fw, _, x: x.float()), variant, "cpu", 1)
    arrays = (value.array for value in want.values() if isinstance(value, Values))
    return {
        name: value._replace(array=next(arrays)) if isinstance(value, Values) else value
        for name, value in got.items()
    }


def by_differences(torch, case):
    """The second derivatives along the weights with which `differentiate` mixes the first."""

    def gradients(step):
        def move(fw, position, x):
            direction = np.random.default_rng(position + 1).standard_normal(tuple(x.shape))
            return x + step * fw.tensor(direction)

        results = run(torch, with_inputs(case, move), "float64", "cpu", 1)
        return [value for name, value in results.items() if name.startswith("gradient")]

    pairs = enumerate(zip(gradients(STEP), gradients(-STEP), strict=True))
    return {
        f"gradient {i} of order 2": a._replace(array=(a.array - b.array) / (2 * STEP))
        for i, (a, b) in pairs
    }


def check(torch, name, variant, device, order):
    case, dtype = CASES[name], parity.VARIANTS[variant][0]
    tolerance = TOLERANCES.get(dtype, 1e-6)
    if order == 2 and not case.twice:
        assert attempt(novatorch, case, variant, device, order) is None, "remove twice=False"
        return
    must_work = variant == case.variants[0] and order == 1
    want = (run if must_work else attempt)(torch, case, variant, "cpu", order)
    is_listed = (name, variant) in PYTORCH_ALONE_RAISES
    assert want is None or not is_listed, "PyTorch accepts it, so take it off the list"
    if want is not None:
        try:
            got = run(novatorch, case, variant, device, order)
        except RuntimeError as error:
            # The reference runs on the CPU; on a GPU, PyTorch has no matmul of integers either.
            if variant == "int64" and "got int64 on cuda" in str(error):
                return
            raise
    elif (got := attempt(novatorch, case, variant, device, order)) is None or is_listed:
        return
    elif order == 2:
        want, tolerance = by_differences(torch, case), 1e-6
    else:
        assert dtype in ("bfloat16", "int64"), "PyTorch raises, and novatorch does not"
        want, tolerance = in_float32(torch, case, variant, got), max(tolerance, 2e-5)
    compare(got, want, tolerance, case.tolerance)


@pytest.mark.parametrize("name", CASES)
def test_parity(name, device, torch, monkeypatch):
    # The reference is true float32, and as in PyTorch a GPU convolution uses TF32 by default.
    monkeypatch.setattr(novatorch.backends.cudnn, "allow_tf32", False)
    if name in NEEDS_PYTORCH_2_13 and torch.__version__ < "2.13":
        pytest.skip("the reference lacks it")
    case = CASES[name]
    for variant in filter(WANTED.__contains__, case.variants):
        for order in (1, 2) if variant == "float64" and case.gradient else (1,):
            try:
                with warnings.catch_warnings(action="ignore"):
                    check(torch, name, variant, device, order)
            except Exception as error:
                error.add_note(f"in the variant {variant}, with gradients of order {order}")
                raise
