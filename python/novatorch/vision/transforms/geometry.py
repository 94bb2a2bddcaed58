"""Transforms that move pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from . import functional
from ._chance import Range, Sometimes, as_range, draw, draw_within
from .functional import InterpolationMode, Size, get_image_size, height_and_width
from .values import Transform


def _place(rows: int, columns: int, height: int, width: int) -> tuple[int, int, int, int]:
    """A window of this size, anywhere in the image: top, left, rows and columns."""
    down, across = draw(2)
    return int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns


def random_window(
    height: int, width: int, scale: tuple[float, float], ratio: tuple[float, float]
) -> tuple[int, int, int, int] | None:
    """Of a random share of the area, and width over height. None after ten that do not fit."""
    for _ in range(10):
        size_draw, shape_draw = draw(2)
        area = width * height * (scale[0] + size_draw * (scale[1] - scale[0]))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** shape_draw
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            return _place(rows, columns, height, width)
    return None


class Resize(Transform):
    """To (height, width), or with one number so that the shorter side has that length."""

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        height_and_width(size)
        self.size = size
        self.interpolation = interpolation
        self.max_size = max_size
        self.antialias = antialias

    def forward(self, img: Any) -> Any:
        return functional.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, padded with zeros if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = height_and_width(size)

    def forward(self, img: Any) -> Any:
        return functional.center_crop(img, self.size)


class Pad(Transform):
    """Adds a border: see `functional.pad`."""

    def __init__(self, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def forward(self, img: Any) -> Any:
        return functional.pad(img, self.padding, self.fill, self.padding_mode)


class RandomCrop(Transform):
    """A window at a random place, after padding."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = height_and_width(size)
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Draw a window: top, left, height and width."""
        (width, height), (rows, columns) = get_image_size(img), output_size
        if rows > height or columns > width:
            raise ValueError(
                f"RandomCrop: got size {(rows, columns)} for an image of {(height, width)}; "
                "pass a smaller size, or pad_if_needed=True"
            )
        return _place(rows, columns, height, width)

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = functional.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            width, height = get_image_size(img)
            lacking = max(self.size[1] - width, 0), max(self.size[0] - height, 0)
            img = functional.pad(img, lacking, self.fill, self.padding_mode)
        return functional.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A window of random area (`scale`, of the image's) and aspect `ratio`, resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = height_and_width(size)
        self.scale = scale
        self.ratio = ratio
        self.interpolation = interpolation
        self.antialias = antialias

    @staticmethod
    def get_params(
        img: Any, scale: tuple[float, float], ratio: tuple[float, float]
    ) -> tuple[int, int, int, int]:
        """Draw a window: top, left, height and width. After ten that do not fit, the middle."""
        width, height = get_image_size(img)
        if window := random_window(height, width, scale, ratio):
            return window
        rows, columns = (
            min(height, round(width / min(ratio))),
            min(width, round(height * max(ratio))),
        )
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def forward(self, img: Any) -> Any:
        window = self.get_params(img, self.scale, self.ratio)
        return functional.resized_crop(img, *window, self.size, self.interpolation, self.antialias)


class RandomHorizontalFlip(Sometimes):
    """Mirrors left and right, with probability `p`."""

    def _change(self, img: Any) -> Any:
        return functional.hflip(img)


class RandomVerticalFlip(Sometimes):
    """Mirrors top and bottom, with probability `p`."""

    def _change(self, img: Any) -> Any:
        return functional.vflip(img)


class RandomRotation(Transform):
    """Turns by an angle from the range `degrees`, or up to so many either way."""

    def __init__(
        self,
        degrees: Range,
        interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
    ) -> None:
        super().__init__()
        self.degrees = as_range("degrees", degrees)
        self.interpolation, self.expand = interpolation, expand
        self.center, self.fill = center, fill

    get_params = staticmethod(draw_within)

    def forward(self, img: Any) -> Any:
        angle = self.get_params(self.degrees)
        return functional.rotate(
            img, angle, self.interpolation, self.expand, self.center, self.fill
        )


class RandomAffine(Transform):
    """Turns, shifts by up to `translate` of the width and the height, scales and shears."""

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
        fill: Any = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.degrees, self.translate, self.scale = as_range("degrees", degrees), translate, scale
        has_both_axes = isinstance(shear, Sequence) and len(shear) == 4
        self.shear: Any = shear if shear is None or has_both_axes else as_range("shear", shear)
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def forward(self, img: Any) -> Any:
        reaches = zip(self.translate or (0, 0), get_image_size(img), strict=True)
        shift = [round(draw_within((-share, share)) * side) for share, side in reaches]
        slants = *(self.shear or (0, 0)), 0, 0
        shear = draw_within(slants[:2]), draw_within(slants[2:])
        angle, scale = draw_within(self.degrees), draw_within(self.scale or (1, 1))
        return functional.affine(
            img, angle, shift, scale, shear, self.interpolation, self.fill, self.center
        )
