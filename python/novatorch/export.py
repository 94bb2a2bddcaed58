"""`Dim`, which marks sizes that may vary for `onnx.export`. Models are exported only as ONNX."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, NoReturn

__all__ = ["Dim", "dims", "export", "load", "save"]


class Dim:
    """A size that may vary, from `min` to `max`. `2 * dim + 1` is one that follows from it."""

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[Dim]

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if min is not None and max is not None and min > max:
            raise ValueError(f"Dim: got min={min} and max={max}")
        self.name, self.min, self.max, self.factor, self.offset = name, min, max, 1, 0

    @property
    def label(self) -> str:
        """Such as "2*length+1"."""
        return (
            f"{self.factor}*" * (self.factor != 1)
            + self.name
            + f"{self.offset:+}" * bool(self.offset)
        )

    def _changed(self, factor: int, offset: int) -> Dim:
        if not isinstance(factor, int) or not isinstance(offset, int) or factor < 1:
            raise NotImplementedError(
                "a Dim can only be multiplied by a positive int, and have an int added"
            )
        derived = copy.copy(self)
        derived.factor, derived.offset = self.factor * factor, self.offset * factor + offset
        return derived

    def __mul__(self, factor: int) -> Dim:
        return self._changed(factor, 0)

    def __add__(self, offset: int) -> Dim:
        return self._changed(1, offset)

    def __sub__(self, offset: int) -> Dim:
        return self._changed(1, -offset)

    __rmul__, __radd__ = __mul__, __add__

    def __call__(self, min: int | None = None, max: int | None = None) -> Dim:
        """For `Dim.DYNAMIC(min=2)`."""
        return Dim(self.name, min=min, max=max)

    def __repr__(self) -> str:
        return f"Dim({self.label!r})"


Dim.AUTO, Dim.DYNAMIC, Dim.STATIC = Dim(""), Dim(""), Dim("")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A Dim of each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


def export(*arguments: Any, **keywords: Any) -> NoReturn:
    """Raises, and names what to use instead."""
    raise NotImplementedError(
        "novatorch makes, writes and reads no ExportedProgram or TorchScript file. Write the "
        "model as ONNX with novatorch.onnx.export(model, args, path), and read it with "
        "novatorch.onnx.load(path)"
    )


save = load = export
