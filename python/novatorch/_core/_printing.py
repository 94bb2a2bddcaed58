"""The text of a tensor, laid out as PyTorch prints it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._overrides import class_overrides
from novatorch._core._tensor import Tensor

__all__ = ["set_printoptions"]

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_options: dict[str, Any] = {**_PROFILES["default"], "sci_mode": None}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print. Past `threshold` values, only `edgeitems` at each end are shown."""
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(f"set_printoptions: got '{profile}'; pass one of {list(_PROFILES)}")
        _options.update(_PROFILES[profile])
    given = zip(_PROFILES["default"], (precision, threshold, edgeitems, linewidth), strict=True)
    _options.update({name: value for name, value in given if value is not None}, sci_mode=sci_mode)


class _Column:
    """One notation and width for all the numbers of a tensor."""

    def __init__(self, values: list[Any]) -> None:
        self.specification, self.whole = "", False
        if values and isinstance(values[0], float):
            values = [value for value in values if value != 0 and math.isfinite(value)]
            self._choose_notation([abs(value) for value in values])
        self.width = max((len(self.text(value)) for value in values), default=1)

    def _choose_notation(self, sizes: list[float]) -> None:
        low, high = min(sizes, default=1.0), max(sizes, default=1.0)
        scientific = _options["sci_mode"]
        if scientific is None:
            scientific = high / low > 1000 or high > 1e8 or low < 1e-4
        self.whole = not scientific and all(size.is_integer() for size in sizes)
        digits = 0 if self.whole else _options["precision"]
        self.specification = f".{digits}{'e' if scientific else 'f'}"

    def text(self, value: Any) -> str:
        point = "." if self.whole and math.isfinite(value) else ""
        return format(value, self.specification) + point


class _Layout:
    """Lays out nested lists, in which `...` stands for what was left out."""

    def __init__(self, values: Any) -> None:
        numbers = list(self._numbers(values))
        is_complex = any(isinstance(number, complex) for number in numbers)
        self.real = _Column([number.real for number in numbers] if is_complex else numbers)
        self.imaginary = _Column([number.imag for number in numbers]) if is_complex else None

    def _numbers(self, values: Any) -> Iterator[Any]:
        if isinstance(values, list):
            for item in values:
                yield from self._numbers(item)
        elif values is not ...:
            yield values

    def _number(self, value: Any) -> str:
        if value is ...:
            return " ..."
        if self.imaginary is None:
            return self.real.text(value).rjust(self.real.width)
        imaginary = self.imaginary.text(value.imag)
        sign = "" if imaginary.startswith("-") else "+"
        return f"{self.real.text(value.real).rjust(self.real.width)}{sign}{imaginary}j"

    def text(self, values: Any, ndim: int, indent: int) -> str:
        if ndim == 0:
            return self._number(values)
        margin = " " * (indent + 1)
        if ndim > 1:
            rows = ("..." if row is ... else self.text(row, ndim - 1, indent + 1) for row in values)
            return "[" + ("," + "\n" * (ndim - 1) + margin).join(rows) + "]"
        width = self.real.width + 2 + (self.imaginary.width + 1 if self.imaginary else 0)
        count = max(1, (_options["linewidth"] - indent) // width)
        numbers = [self._number(value) for value in values]
        lines = (", ".join(numbers[i : i + count]) for i in range(0, len(numbers), count))
        return "[" + f",\n{margin}".join(lines) + "]"


def _edges(tensor: Tensor) -> Any:
    """The values as nested lists, with `...` for the middle of each long dimension."""
    edge = _options["edgeitems"]
    if tensor.ndim == 0:
        return tensor.item()
    if len(tensor) > 2 * edge:
        return [*_edges(tensor[:edge]), ..., *_edges(tensor[len(tensor) - edge :])]
    return tensor.tolist() if tensor.ndim == 1 else [_edges(row) for row in tensor]


def _notes(tensor: Tensor) -> Iterator[str]:
    if tensor.device.type != _C.get_default_device().type:
        yield f"device='{tensor.device}'"
    shows_values = tensor.numel() > 0 and not tensor.is_meta
    if not shows_values and (tensor.ndim != 1 or tensor.is_meta):
        yield f"size={tuple(tensor.shape)}"
    default = _C.get_default_dtype()
    plain = _types.DTYPES["int64"], _types.DTYPES["bool"], default.to_complex()
    if tensor.dtype is not default and not (shows_values and tensor.dtype in plain):
        yield f"dtype={tensor.dtype}"
    if tensor.grad_fn is not None:
        yield f"grad_fn=<{tensor.grad_fn.name()}>"
    elif tensor.requires_grad:
        yield "requires_grad=True"


def values_text(tensor: Tensor, indent: int) -> str:
    if tensor.is_meta or tensor.numel() == 0:
        return "..." if tensor.is_meta else "[]"
    is_long = tensor.numel() > _options["threshold"]
    values = _edges(tensor.detach()) if is_long else tensor.tolist()
    return _Layout(values).text(values, tensor.ndim, indent)


class CurrentOptions:
    """Has each of set_printoptions's settings as an attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in _options:
            raise AttributeError(name)
        return _options[name]


def tensor_text(tensor: Tensor, has_notes: bool = True) -> str:
    if _C._newest_level(tensor)[0]:
        return f"Mapped(size={tuple(tensor.shape)}, samples={_C._all_samples(tensor)})"
    prefix = f"{type(tensor).__name__}(" if class_overrides(type(tensor)) else "tensor("
    text = prefix + values_text(tensor, len(prefix))
    notes = [note for note in _notes(tensor) if has_notes or note.startswith("size=")]
    if has_notes and _C._has_tangent([tensor]):
        tangent = _C._tangent_of(tensor, _C._dual_levels().bit_length() - 1)
        notes += [] if tangent is None else [f"tangent={tangent}"]
    return _with_notes(text, notes, len(prefix))


def sparse_text(tensor: Tensor, parts: str, sizes: list[str]) -> str:
    notes = [note for note in _notes(tensor) if not note.startswith("size=")]
    device = [note for note in notes if note.startswith("device=")]
    dtype = [note for note in notes if note.startswith("dtype=")]
    history = notes[len(device) + len(dtype) :]
    notes = [*device, *sizes, *dtype, f"layout={tensor.layout}", *history]
    return _with_notes(f"tensor({parts}", notes, len("tensor("), tensor.is_sparse)


def _with_notes(text: str, notes: list[str], indent: int, starts_line: bool = False) -> str:
    used = _options["linewidth"] if starts_line else len(text) - text.rfind("\n") + 1
    for note in notes:
        if used + len(note) + 2 > _options["linewidth"]:
            text += ",\n" + " " * indent + note
            used = indent + len(note)
        else:
            text += ", " + note
            used += len(note) + 2
    return text + ")"
