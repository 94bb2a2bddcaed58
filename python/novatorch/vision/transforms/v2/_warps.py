"""Transforms that turn, shear and distort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor

from .._resizing import BILINEAR, NEAREST, Interpolation
from . import functional
from ._dispatch import Kernel
from ._random import Range, as_range, draw_below, draw_within, uniform
from ._transform import Params, Sometimes, Transform, fill_for, query_size, settings

Pair = Sequence[float]


class _Warping(Transform):
    interpolation: Interpolation
    fill: Any

    def _warp(self, function: Kernel, inpt: Any, **params: Any) -> Any:
        how = {"interpolation": self.interpolation, "fill": fill_for(self.fill, inpt)}
        return self._call_kernel(function, inpt, **params, **how)


@settings
class RandomRotation(_Warping):
    """Turns by an angle from the range `degrees`, or up to so many either way."""

    degrees: Any
    interpolation: Interpolation = NEAREST
    expand: bool = False
    center: Pair | None = None
    fill: Any = 0

    get_params = staticmethod(draw_within)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degrees = as_range("degrees", self.degrees)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._warp(functional.rotate, inpt, **params, expand=self.expand, center=self.center)


@settings
class RandomAffine(_Warping):
    """Turns, shifts by up to `translate` of the width and the height, scales and shears."""

    degrees: Any
    translate: Pair | None = None
    scale: Pair | None = None
    shear: Any = None
    interpolation: Interpolation = NEAREST
    fill: Any = 0
    center: Pair | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degrees = as_range("degrees", self.degrees)
        if self.shear is not None and not (isinstance(self.shear, Sequence) and self.shear[2:]):
            self.shear = as_range("shear", self.shear)

    @staticmethod
    def get_params(
        degrees: Pair,
        translate: Pair | None,
        scale_ranges: Pair | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[Any, ...]:
        """Draw the angle, shift, scale and shear for `affine`. The size is (width, height)."""
        reaches = zip(translate or (0, 0), img_size, strict=True)
        shift = tuple(round(draw_within((-share, share)) * side) for share, side in reaches)
        slants = *(shears or (0, 0)), 0, 0
        shear = draw_within(slants[:2]), draw_within(slants[2:])
        return draw_within(degrees), shift, draw_within(scale_ranges or (1, 1)), shear

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size = query_size(flat_inputs)[::-1]
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, size)
        return dict(zip(("angle", "translate", "scale", "shear"), drawn, strict=True))

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._warp(functional.affine, inpt, **params, center=self.center)


@settings
class RandomPerspective(Sometimes, _Warping):
    """With probability `p`, pulls each corner in by up to `distortion_scale` of half a side."""

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Interpolation = BILINEAR
    fill: Any = 0

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The four corners, and where they go."""

        def pulled(position: int, side: int) -> int:
            return abs(position - draw_below(int(distortion_scale * (side // 2)) + 1))

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[pulled(x, width), pulled(y, height)] for x, y in corners]

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = query_size(flat_inputs)
        start, end = self.get_params(width, height, self.distortion_scale)
        return {"startpoints": start, "endpoints": end}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._warp(functional.perspective, inpt, **params)


@settings
class ElasticTransform(_Warping):
    """Displaces pixels by noise that is blurred by `sigma` and multiplied by `alpha`."""

    alpha: Any = 50.0
    sigma: Any = 5.0
    interpolation: Interpolation = BILINEAR
    fill: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha, self.sigma = _for_both_axes(self.alpha), _for_both_axes(self.sigma)

    @staticmethod
    def get_params(alpha: Pair, sigma: Pair, size: Sequence[int]) -> Tensor:
        """Draw a displacement for `elastic`. The size is (height, width)."""
        fields = []
        for strength, deviation, side in zip(alpha, sigma, size[::-1], strict=True):
            field = 2 * uniform(1, *size).float() - 1
            if deviation > 0:
                field = functional.gaussian_blur(field, int(8 * deviation + 1) | 1, sigma)
            fields.append(field * strength / side)
        return novatorch.stack(fields, -1)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"displacement": self.get_params(self.alpha, self.sigma, query_size(flat_inputs))}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._warp(functional.elastic, inpt, **params)


def _for_both_axes(value: Range) -> Pair:
    return [value[0], value[-1]] if isinstance(value, Sequence) else [value, value]
