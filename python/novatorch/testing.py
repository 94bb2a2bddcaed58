"""Assertions for tests of tensor code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor

_TOLERANCES = {  # rtol and atol, as in PyTorch; all other dtypes must be equal
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"The keys{path} differ: {set(actual) ^ set(expected)}.")
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif all(
        isinstance(side, Sequence) and not isinstance(side, str) for side in (actual, expected)
    ):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths{path} differ: {len(actual)} != {len(expected)}.")
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _pairs(pair[0], pair[1], f"{path}[{i}]")
    elif actual is not None or expected is not None:
        yield actual, expected, path


def _as_tensor(value: Any) -> Tensor:
    dtype = _types.DTYPES["float64"] if isinstance(value, float) else None
    return _C.as_tensor(value, dtype).detach()


def _value_mismatch(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    dtype = _C.promote_types(a.dtype, b.dtype)
    a, b = a.to_dense(), b.to_dense()
    a, b = a.to("cpu", dtype), b.to("cpu", dtype)
    wrong = a != b if rtol == atol == 0 and not equal_nan else ~a.isclose(b, rtol, atol, equal_nan)
    count = int(wrong.sum())
    if count == 0:
        return None
    gaps = (a - b if dtype.is_complex else a.double() - b.double()).abs().masked_fill(~wrong, 0)
    index = tuple(((gaps == gaps.max()) | gaps.isnan()).logical_and(wrong).nonzero()[0].tolist())
    return (
        f"Tensor-likes are not close!\n\nMismatched elements: {count} / {a.numel()}\n"
        f"Greatest absolute difference: {gaps[index].item()} at index {index}, where "
        f"{a[index].item()} was to be {b[index].item()} (atol={atol}, rtol={rtol})"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless abs(actual - expected) <= atol + rtol * abs(expected).

    It takes tensors, arrays, numbers, and sequences and mappings of them.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: pass both rtol and atol, or neither")
    checked = {"shape": True, "dtype": check_dtype, "device": check_device, "layout": check_layout}

    def mismatch(a: Tensor, b: Tensor) -> str | None:
        facts = {name: (getattr(a, name), getattr(b, name)) for name in checked if checked[name]}
        if check_stride:
            facts["stride()"] = a.stride(), b.stride()
        for name, (ours, theirs) in facts.items():
            if ours != theirs:
                return f"The values for attribute '{name}' do not match: {ours} != {theirs}."
        loosest = max(_TOLERANCES.get(x.dtype._name, (0.0, 0.0)) for x in (a, b))
        return _value_mismatch(
            a, b, *(loosest if rtol is None or atol is None else (rtol, atol)), equal_nan
        )

    for a, b, path in _pairs(actual, expected, ""):
        if problem := mismatch(_as_tensor(a), _as_tensor(b)):
            problem += f"\n\nThe failure occurred for item {path}" if path else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older, looser form of `assert_close`, which ignores the dtype of `expected`."""
    actual = _as_tensor(actual)
    if rtol is None and atol is None:
        by_size = {2: (1e-3, 1e-3), 4: (1e-4, 1e-5), 8: (1e-5, 1e-8)}
        rtol, atol = by_size[actual.itemsize] if actual.is_floating_point() else (0, 0)
    assert_close(
        actual,
        _as_tensor(expected),
        rtol=rtol,
        atol=atol,
        equal_nan=equal_nan,
        check_dtype=False,
        msg=msg or None,
    )
