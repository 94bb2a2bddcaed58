"""Transforms that move pixels."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch.utils.data._worker_info import this_thread

from . import functional
from .functional import InterpolationMode, Size, get_image_size, height_and_width
from .values import Transform


def _draw(count: int) -> list[float]:
    """Uniform in [0, 1), from the generator that `manual_seed` and the DataLoader seed."""
    options: dict[str, Any] = {"dtype": novatorch.float64, "device": "cpu"}
    drawn: list[float] = novatorch.rand(count, generator=this_thread.generator, **options).tolist()
    return drawn


def _place(rows: int, columns: int, height: int, width: int) -> tuple[int, int, int, int]:
    """A window of this size, anywhere in the image: top, left, rows and columns."""
    down, across = _draw(2)
    return int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns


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
        for _ in range(10):
            size_draw, shape_draw = _draw(2)
            area = width * height * (scale[0] + size_draw * (scale[1] - scale[0]))
            aspect = ratio[0] * (ratio[1] / ratio[0]) ** shape_draw
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                return _place(rows, columns, height, width)
        rows, columns = (
            min(height, round(width / min(ratio))),
            min(width, round(height * max(ratio))),
        )
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def forward(self, img: Any) -> Any:
        window = functional.crop(img, *self.get_params(img, self.scale, self.ratio))
        return functional.resize(window, self.size, self.interpolation, antialias=self.antialias)


class _RandomFlip(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: got p={p}; pass a probability from 0 to 1")
        self.p = p

    def _flips(self, img: Any) -> bool:
        get_image_size(img)  # a wrong type must fail every time, and not by chance
        return _draw(1)[0] < self.p


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors left and right, with probability `p`."""

    def forward(self, img: Any) -> Any:
        return functional.hflip(img) if self._flips(img) else img


class RandomVerticalFlip(_RandomFlip):
    """Mirrors top and bottom, with probability `p`."""

    def forward(self, img: Any) -> Any:
        return functional.vflip(img) if self._flips(img) else img
