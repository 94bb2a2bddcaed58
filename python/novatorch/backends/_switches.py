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


class Precision(Switch):
    """A TF32 flag as "tf32" or "ieee"."""

    def __get__(self, owner: object, owner_type: Any = None) -> Any:
        return "tf32" if super().__get__(owner) else "ieee"

    def __set__(self, owner: object, value: Any) -> None:
        if value not in ("tf32", "ieee", "none"):
            raise ValueError(f"fp32_precision: got {value!r}; pass 'tf32', 'ieee' or 'none'")
        super().__set__(owner, value == "tf32")
