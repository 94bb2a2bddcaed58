"""The small value types: dtypes, devices, memory formats and their kin."""

from __future__ import annotations

import operator
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from novatorch import _C

__all__ = [
    "DType",
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "device",
    "dtype",
    "finfo",
    "iinfo",
    "layout",
    "memory_format",
    "preserve_format",
    "sparse_coo",
    "sparse_csc",
    "sparse_csr",
    "strided",
]

if TYPE_CHECKING:
    from novatorch._core._tensor import Tensor


class _Constant:
    """A singleton that prints as PyTorch's does, since programs parse and store that text."""

    __module__ = "novatorch"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class dtype(_Constant):
    """The type of a tensor's values, such as `novatorch.float32`."""

    __module__ = "novatorch"

    def __init__(self, name: str, itemsize: int, is_floating_point: bool) -> None:
        super().__init__(name)
        self.itemsize = itemsize
        self.is_floating_point = is_floating_point
        self.is_complex = name.startswith("complex")
        self.is_signed = name != "bool" and not name.startswith("uint")

    def to_real(self) -> dtype:
        """The dtype of a complex number's parts. A real dtype stays as it is."""
        return DTYPES[f"float{4 * self.itemsize}"] if self.is_complex else self

    def to_complex(self) -> dtype:
        """The complex dtype that holds values of this float."""
        if not self.is_floating_point and not self.is_complex:
            raise RuntimeError(f"to_complex: got {self}; it has no complex counterpart")
        return _C.promote_types(self, DTYPES["complex64"])


class memory_format(_Constant):
    """The order of a tensor's values in memory."""

    __module__ = "novatorch"


class layout(_Constant):
    """How a tensor is stored. All but `strided` are in novatorch.sparse."""

    __module__ = "novatorch"


DTYPES = {facts[0]: dtype(*facts) for facts in _C._dtypes()}
preserve_format = memory_format("preserve_format")
contiguous_format = memory_format("contiguous_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
strided = layout("strided")
sparse_coo = layout("sparse_coo")
sparse_csr = layout("sparse_csr")
sparse_csc = layout("sparse_csc")


class DType:
    """The dtypes, under the names of the short API."""

    bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64, complex64 = list(
        DTYPES.values()
    )[:11]


class _OuterDevices(threading.local):
    def __init__(self) -> None:
        self.stack: list[device] = []


_outer_devices = _OuterDevices()


# Programs name these, and compare with them. No tensor can be put there.
_FOREIGN_DEVICE_TYPES = frozenset(
    {
        "hip",
        "hpu",
        "ipu",
        "lazy",
        "maia",
        "mps",
        "mtia",
        "privateuseone",
        "ve",
        "vulkan",
        "xla",
        "xpu",
    }
)


class device:
    """Where a tensor lives: "cpu", "cuda", "cuda:1" or "meta".

    Inside `with device(...)`, factories put tensors there.
    """

    __module__ = "novatorch"
    __slots__ = ("_index", "_text", "_type")

    def __init__(self, type: device | str | int, index: int | None = None) -> None:
        text = str(type) if isinstance(type, str | device) else f"cuda:{operator.index(type)}"
        if index is not None:
            text = f"{text}:{operator.index(index)}"
        name, colon, digits = text.partition(":")
        if name in _FOREIGN_DEVICE_TYPES and (digits.isdecimal() or not colon):
            self._type = name
        else:
            self._type = _C._parse_device(text)[0]
        self._index = int(digits) if colon else None
        self._text = text

    @property
    def type(self) -> str:
        return self._type

    @property
    def index(self) -> int | None:
        return self._index

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        index = "" if self._index is None else f", index={self._index}"
        return f"device(type='{self._type}'{index})"

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self._text,)

    def __enter__(self) -> device:
        outer = _C.get_default_device()
        _C.set_default_device(self)
        _outer_devices.stack.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        _C.set_default_device(_outer_devices.stack.pop())


Device = device | str | int


class Ranked(NamedTuple):
    """What max, sort, topk and their kin return."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """What aminmax returns."""

    min: Tensor
    max: Tensor


class SignedLog(NamedTuple):
    """What slogdet returns."""

    sign: Tensor
    logabsdet: Tensor


NOT_IN_NUMPY = frozenset({"bfloat16", "float8_e4m3fn", "float8_e5m2"})
_FLOAT_BITS = {
    "float8_e4m3fn": (4, 3),
    "float8_e5m2": (5, 2),
    "float16": (5, 10),
    "bfloat16": (8, 7),
    "float32": (8, 23),
    "float64": (11, 52),
}


def _as_dtype(type: Any) -> dtype:
    """Python's float, int and bool stand for dtypes too."""
    return _C.promote_types(type, type)


class finfo:
    """The limits of a floating-point dtype, by default the default one."""

    def __init__(self, type: Any = None) -> None:
        name = _as_dtype(type or _C.get_default_dtype()).to_real()._name
        if name not in _FLOAT_BITS:
            raise TypeError(f"finfo: got {type}, which is no float; use iinfo for integers")
        exponent_bits, fraction_bits = _FLOAT_BITS[name]
        largest_exponent = 2 ** (exponent_bits - 1) - 1
        self.dtype = name
        self.bits = 1 + exponent_bits + fraction_bits
        self.eps: float = 2.0**-fraction_bits
        self.max: float = (2 - self.eps) * 2.0**largest_exponent
        if name == "float8_e4m3fn":  # its last exponent holds numbers too, and one NaN
            self.max = 448.0
        self.min = -self.max
        self.tiny: float = 2.0 ** (1 - largest_exponent)
        self.smallest_normal = self.tiny
        self.resolution: float = float(f"1e-{len(str(2**fraction_bits)) - 1}")

    def __repr__(self) -> str:
        names = "resolution", "min", "max", "eps", "smallest_normal", "tiny"
        limits = ", ".join(f"{name}={getattr(self, name):g}" for name in names)
        return f"finfo({limits}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        type = _as_dtype(type)
        if "int" not in type._name:
            raise TypeError(f"iinfo: got {type}, which is no integer; use finfo for floats")
        self.dtype = type._name
        self.bits = 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"
