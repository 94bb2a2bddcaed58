"""Tensors that say what they are, so that `transforms.v2` can treat each part of a sample rightly.

Ops on them give plain tensors, except `clone`, `to`, `detach`, `requires_grad_` and `pin_memory`.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy
import PIL.Image

import novatorch
from novatorch import Tensor
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch.utils._pytree import tree_leaves

__all__ = [
    "BoundingBoxFormat",
    "BoundingBoxes",
    "Image",
    "KeyPoints",
    "Mask",
    "TVTensor",
    "Video",
    "is_rotated_bounding_format",
    "set_return_type",
    "wrap",
]

_Like = TypeVar("_Like", bound="TVTensor")
_KEEPING_THE_CLASS = {"clone", "to", "detach", "requires_grad_", "pin_memory"}
_returns = {"subclass": False}


def set_return_type(return_type: str) -> contextlib.AbstractContextManager[Any]:
    """Whether ops give a "Tensor" or a "TVTensor": from now on, or within a `with` block."""
    if return_type.lower() not in ("tensor", "tvtensor"):
        raise ValueError(f"set_return_type: got {return_type!r}; pass 'Tensor' or 'TVTensor'")
    restore = contextlib.ExitStack()
    restore.callback(_returns.update, dict(_returns))
    _returns["subclass"] = return_type.lower() == "tvtensor"
    return restore


def wrap(wrappee: Tensor, *, like: _Like, **kwargs: Any) -> _Like:
    """The same values, with the class and attributes of `like`. Keywords replace attributes."""
    return type(like).wrap(wrappee, like, **kwargs)


class TVTensor(Tensor):
    """The base of the classes here, and of your own kinds of data."""

    _attributes: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def _to_tensor(
        data: Any, dtype: Any = None, device: Any = None, requires_grad: bool | None = None
    ) -> Tensor:
        if isinstance(data, PIL.Image.Image):
            data = numpy.atleast_3d(numpy.asarray(data)).transpose(2, 0, 1).copy()
        values = novatorch.as_tensor(data, dtype=dtype, device=device)
        return values if requires_grad is None else values.requires_grad_(requires_grad)

    @classmethod
    def wrap(cls, tensor: Tensor, like: Any, **kwargs: Any) -> Self:
        if unknown := set(kwargs) - set(cls._attributes):
            raise TypeError(f"wrap: {cls.__name__} has no attribute {', '.join(sorted(unknown))}")
        wrapped: Self = tensor.as_subclass(cls)
        vars(wrapped).update({name: getattr(like, name) for name in cls._attributes}, **kwargs)
        return wrapped

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        with DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        keeps = getattr(func, "__name__", "") in _KEEPING_THE_CLASS and isinstance(args[0], cls)
        if not (keeps or _returns["subclass"]):
            return result.as_subclass(Tensor) if isinstance(result, cls) else result
        like = next(leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, cls))

        def wrapped(part: Any) -> Any:
            is_plain = isinstance(part, Tensor) and not isinstance(part, cls)
            return cls.wrap(part, like) if is_plain else part

        if type(result) in (tuple, list):
            return type(result)(map(wrapped, result))
        return wrapped(result)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self) -> str:
        values = repr(self.as_subclass(Tensor)).removeprefix("tensor").removesuffix(")")
        indent = "\n" + " " * len(type(self).__name__)
        notes = "".join(f", {name}={getattr(self, name)}" for name in self._attributes)
        return type(self).__name__ + values.replace("\n      ", indent) + notes + ")"


class Image(TVTensor):
    """Pixels [..., channels, height, width], from a Pillow image or anything like a tensor."""

    def __new__(cls, data: Any, **options: Any) -> Self:
        values = cls._to_tensor(data, **options)
        if values.ndim < 2:
            raise ValueError(f"Image: got shape {list(values.shape)}; pass [..., height, width]")
        return cls.wrap(values[None] if values.ndim == 2 else values, None)


class Video(TVTensor):
    """Pixels [..., frames, channels, height, width]."""

    def __new__(cls, data: Any, **options: Any) -> Self:
        values = cls._to_tensor(data, **options)
        if values.ndim < 4:
            raise ValueError(
                f"Video: got shape {list(values.shape)}; pass [frames, channels, height, width]"
            )
        return cls.wrap(values, None)


class Mask(TVTensor):
    """A label for each pixel, [..., height, width]. Transforms never blend or recolour it."""

    def __new__(cls, data: Any, **options: Any) -> Self:
        return cls.wrap(cls._to_tensor(data, **options), None)


class BoundingBoxFormat(enum.Enum):
    """X and Y are a corner, CX and CY the centre, W and H the size, and R an angle in degrees."""

    XYXY = "XYXY"
    XYWH = "XYWH"
    CXCYWH = "CXCYWH"
    XYWHR = "XYWHR"
    CXCYWHR = "CXCYWHR"
    XYXYXYXY = "XYXYXYXY"

    @classmethod
    def _missing_(cls, value: object) -> BoundingBoxFormat | None:
        return cls.__members__.get(str(value).upper())


def is_rotated_bounding_format(format: BoundingBoxFormat | str) -> bool:
    """Whether boxes in this format may stand at an angle."""
    return BoundingBoxFormat(format).name not in ("XYXY", "XYWH", "CXCYWH")


class BoundingBoxes(TVTensor):
    """Boxes [count, 4] on an image whose `canvas_size` is (height, width).

    Transforms cut them to the canvas, unless `clamping_mode` is None.
    """

    _attributes = "format", "canvas_size", "clamping_mode"
    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        **options: Any,
    ) -> Self:
        values = cls._to_tensor(data, **options)
        if values.ndim not in (1, 2) or clamping_mode not in ("soft", "hard", None):
            raise ValueError(
                f"BoundingBoxes: got shape {list(values.shape)} and clamping_mode "
                f"{clamping_mode!r}; pass a row for each box, and 'soft', 'hard' or None"
            )
        boxes: Self = (values[None] if values.ndim == 1 else values).as_subclass(cls)
        boxes.format = BoundingBoxFormat(format)
        boxes.canvas_size, boxes.clamping_mode = canvas_size, clamping_mode
        return boxes


class KeyPoints(TVTensor):
    """Points [..., 2], each x and then y, on an image whose `canvas_size` is (height, width)."""

    _attributes = ("canvas_size",)
    canvas_size: tuple[int, int]

    def __new__(cls, data: Any, *, canvas_size: tuple[int, int], **options: Any) -> Self:
        values = cls._to_tensor(data, **options)
        if values.shape[-1:] != (2,):
            raise ValueError(f"KeyPoints: got shape {list(values.shape)}; pass [..., 2]")
        points: Self = (values[None] if values.ndim == 1 else values).as_subclass(cls)
        points.canvas_size = canvas_size
        return points
