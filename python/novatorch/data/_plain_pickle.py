"""Reads a pickle of plain values and integer arrays without running anything that it names.

NumPy's own functions are not called either: each name maps to a stand-in that only keeps bytes.
"""

from __future__ import annotations

import io
from typing import Any

import numpy

from novatorch.serialization.limits import BoundedUnpickler


class _Dtype:
    def __init__(self, code: bytes | str, *flags: object) -> None:
        self._code, self._order = _text(code), "|"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = _text(state[1])

    def array(self, content: bytes) -> Any:
        dtype = numpy.dtype(self._order + self._code)
        if dtype.kind not in "iu":
            raise ValueError(f"it holds an array of {dtype}, not of integers")
        return numpy.frombuffer(content, dtype)


def _from_buffer(content: bytes, dtype: _Dtype, shape: Any, order: str) -> Any:
    return dtype.array(content).reshape(shape, order=order)


class _Array:
    def __init__(self) -> None:
        self.values = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, by_columns, content = state[-4:]
        self.values = _from_buffer(content, dtype, shape, "F" if by_columns else "C")


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value


class _Unpickler(BoundedUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh functions for each use, since a pickle can set attributes on what it is given.
        stand_ins = {
            ("numpy", "ndarray"): lambda: None,
            ("numpy", "dtype"): lambda *arguments: _Dtype(*arguments),
            ("numpy", "_reconstruct"): lambda *arguments: _Array(),
            ("numpy", "_frombuffer"): lambda *arguments: _from_buffer(*arguments),
            ("numpy", "scalar"): lambda dtype, content: int(dtype.array(content)[0]),
            ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
        }
        key = module.partition(".")[0], name
        if key not in stand_ins:
            raise ValueError(f"it is a pickle that would run {module}.{name}, which is refused")
        return stand_ins[key]


def load_plain(content: bytes) -> Any:
    """A top-level dict gets text keys and real arrays. Raises ValueError or EOFError."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    except (ValueError, EOFError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise ValueError(f"it is damaged, or not a pickle ({error})") from None
    if not isinstance(loaded, dict):
        return loaded
    return {_text(k): v.values if isinstance(v, _Array) else v for k, v in loaded.items()}
