"""Attributes that stand for the library's process-wide flags."""

from typing import Any

from novatorch import _C


class Switch:
    """A flag as a bool."""

    def __init__(self, flag: str) -> None:
        self._flag = flag

    def __get__(self, owner: object, owner_type: Any = None) -> Any:
        return _C._get_flag(self._flag)

    def __set__(self, owner: object, value: Any) -> None:
        _C._set_flag(self._flag, bool(value))


# Each setting of fp32_precision, and the one that it follows while it is "none".
_PARENTS = {"all": None, "cuda": "all", "rnn": "cuda", "matmul_tf32": "cuda", "conv_tf32": "cuda"}
_precisions: dict[str, str] = {}


def _precision(setting: str) -> str:
    at: str | None = setting
    while at and _precisions.get(at, "none") == "none":
        at = _PARENTS[at]
    if at:
        return _precisions[at]
    return "tf32" if setting in ("conv_tf32", "rnn") and setting not in _precisions else "none"


def set_precision(setting: str, value: str) -> None:
    """Sets one, and then the flags that follow from it."""
    if value not in ("tf32", "ieee", "none"):
        raise ValueError(f"fp32_precision: got {value!r}; pass 'tf32', 'ieee' or 'none'")
    _precisions[setting] = value
    for flag in "matmul_tf32", "conv_tf32":
        if setting in (flag, "cuda", "all"):
            _C._set_flag(flag, _precision(flag) == "tf32")


class Precision(Switch):
    """An `fp32_precision`: "tf32", "ieee", or "none" to follow the more general setting."""

    def __get__(self, owner: object, owner_type: Any = None) -> Any:
        return _precision(self._flag)

    def __set__(self, owner: object, value: Any) -> None:
        set_precision(self._flag, value)


class AllowTF32(Switch):
    """The older spelling of a precision, as a bool."""

    def __set__(self, owner: object, value: Any) -> None:
        set_precision(self._flag, "tf32" if value else "ieee")
