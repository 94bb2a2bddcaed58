"""Transforms that resize, cut, pad and mirror."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._framing import Size, height_and_width
from .._resizing import BILINEAR, Interpolation
from . import functional
from ._dispatch import ANNOTATIONS
from ._random import as_range, draw, draw_below, draw_within
from ._transform import (
    Params,
    Sometimes,
    Transform,
    fill_for,
    is_image,
    query_size,
    settings,
    sized_part,
)

Window = tuple[int, int, int, int]  # top, left, height and width
Bounds = Sequence[float]


def place(rows: int, columns: int, height: int, width: int) -> Window:
    """A window of this size, anywhere in the image."""
    down, across = draw(2)
    return int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns


def random_window(height: int, width: int, scale: Bounds, ratio: Bounds) -> Window | None:
    """Of a random share of the area, and width over height. None after ten that do not fit."""
    for _ in range(10):
        size_draw, shape_draw = draw(2)
        area = width * height * (scale[0] + size_draw * (scale[1] - scale[0]))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** shape_draw
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            return place(rows, columns, height, width)
    return None


class _Resizing(Transform):
    """Its parameters are `size` and perhaps `max_size`."""

    interpolation: Interpolation
    antialias: bool | None

    def transform(self, inpt: Any, params: Params) -> Any:
        how = {"interpolation": self.interpolation, "antialias": self.antialias}
        return self._call_kernel(functional.resize, inpt, **params, **how)


@settings
class Resize(_Resizing):
    """To (height, width), or with one number so that the shorter side has that length."""

    size: Size | None
    interpolation: Interpolation = BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        height_and_width(self.max_size or 0 if self.size is None else self.size)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": self.size, "max_size": self.max_size}


@settings
class RandomResize(_Resizing):
    """So that the shorter side has a random length, from `min_size` to just below `max_size`."""

    min_size: int
    max_size: int
    interpolation: Interpolation = BILINEAR
    antialias: bool | None = True

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": self.min_size + draw_below(self.max_size - self.min_size)}


@settings
class RandomShortestSize(_Resizing):
    """So that the shorter side is one of `min_size`, unless the longer would pass `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Interpolation = BILINEAR
    antialias: bool | None = True

    def make_params(self, flat_inputs: list[Any]) -> Params:
        sides = query_size(flat_inputs)
        choices = self.min_size if isinstance(self.min_size, Sequence) else [self.min_size]
        factor = choices[draw_below(len(choices))] / min(sides)
        factor = min(factor, (self.max_size or math.inf) / max(sides))
        return {"size": [int(side * factor) for side in sides]}


@settings
class ScaleJitter(_Resizing):
    """To a random multiple of the size that fits `target_size`, which is (width, height)."""

    target_size: Sequence[int]
    scale_range: Bounds = (0.1, 2.0)
    interpolation: Interpolation = BILINEAR
    antialias: bool | None = True

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = query_size(flat_inputs)
        factor = min(self.target_size[1] / height, self.target_size[0] / width)
        factor *= draw_within(self.scale_range)
        return {"size": [int(height * factor), int(width * factor)]}


@settings
class _Cropping(Transform):
    size: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.size = height_and_width(self.size)


class CenterCrop(_Cropping):
    """The middle of the image, padded with zeros if it is too small."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.center_crop, inpt, self.size)


class FiveCrop(_Cropping):
    """A tuple of the four corners and the middle."""

    _refused_types = ANNOTATIONS

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.five_crop, inpt, self.size)


@settings
class TenCrop(FiveCrop):
    """The same for the image and its mirror image."""

    vertical_flip: bool = False

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.ten_crop, inpt, self.size, self.vertical_flip)


@settings
class RandomCrop(_Cropping):
    """A window at a random place, after padding."""

    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> Window:
        """Draw a window: top, left, height and width."""
        (height, width), (rows, columns) = functional.get_size(img), output_size
        if rows > height or columns > width:
            raise ValueError(
                f"RandomCrop: got size {(rows, columns)} for an image of {(height, width)}; "
                "pass a smaller size, or pad_if_needed=True"
            )
        return place(rows, columns, height, width)

    def _padded(self, inpt: Any) -> Any:
        border = fill_for(self.fill, inpt), self.padding_mode
        if self.padding is not None:
            inpt = self._call_kernel(functional.pad, inpt, self.padding, *border)
        if self.pad_if_needed and (is_image(inpt) or isinstance(inpt, ANNOTATIONS)):
            height, width = functional.get_size(inpt)
            lacking = max(self.size[1] - width, 0), max(self.size[0] - height, 0)
            inpt = self._call_kernel(functional.pad, inpt, lacking, *border)
        return inpt

    def make_params(self, flat_inputs: list[Any]) -> Params:
        padded = self._padded(part := sized_part(flat_inputs))
        return {"part": part, "padded": padded, "window": self.get_params(padded, self.size)}

    def transform(self, inpt: Any, params: Params) -> Any:
        padded = params["padded"] if inpt is params["part"] else self._padded(inpt)
        return self._call_kernel(functional.crop, padded, *params["window"])


@settings
class RandomResizedCrop(_Cropping):
    """A window of random area (`scale`, of the image's) and aspect `ratio`, resized to `size`."""

    scale: Bounds = (0.08, 1.0)
    ratio: Bounds = (3 / 4, 4 / 3)
    interpolation: Interpolation = BILINEAR
    antialias: bool | None = True

    @staticmethod
    def get_params(img: Any, scale: Bounds, ratio: Bounds) -> Window:
        """Draw a window: top, left, height and width. After ten that do not fit, the middle."""
        height, width = functional.get_size(img)
        if window := random_window(height, width, scale, ratio):
            return window
        rows = min(height, round(width / min(ratio)))
        columns = min(width, round(height * max(ratio)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"window": self.get_params(sized_part(flat_inputs), self.scale, self.ratio)}

    def transform(self, inpt: Any, params: Params) -> Any:
        how = self.size, self.interpolation, self.antialias
        return self._call_kernel(functional.resized_crop, inpt, *params["window"], *how)


@settings
class Pad(Transform):
    """Adds a border: see `functional.pad`. `fill` may be a dict by class."""

    padding: Size
    fill: Any = 0
    padding_mode: str = "constant"

    def transform(self, inpt: Any, params: Params) -> Any:
        fill = fill_for(self.fill, inpt)
        return self._call_kernel(functional.pad, inpt, self.padding, fill, self.padding_mode)


@settings
class RandomZoomOut(Sometimes):
    """With probability `p`, puts the image somewhere on a canvas `side_range` times as wide."""

    fill: Any = 0
    side_range: Bounds = (1.0, 4.0)
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_range("side_range", self.side_range)[0] < 1:
            raise ValueError(f"RandomZoomOut: got side_range={self.side_range}; start at 1 or more")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        (height, width), factor = query_size(flat_inputs), draw_within(self.side_range)
        rows, columns = int(height * factor), int(width * factor)
        top, left, _, _ = place(height, width, rows, columns)
        return {"padding": [left, top, columns - width - left, rows - height - top]}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.pad, inpt, **params, fill=fill_for(self.fill, inpt))


@settings
class RandomHorizontalFlip(Sometimes):
    """Mirrors left and right, with probability `p`."""

    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.horizontal_flip, inpt)


@settings
class RandomVerticalFlip(Sometimes):
    """Mirrors top and bottom, with probability `p`."""

    p: float = 0.5

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(functional.vertical_flip, inpt)
