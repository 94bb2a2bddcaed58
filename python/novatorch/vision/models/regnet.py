"""RegNet (Radosavovic et al., 2020). The Y models have squeeze-excitation."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from novatorch import Tensor, nn

from ..ops.misc import Conv2dNormActivation, Layer, SqueezeExcitation
from ._api import published
from ._utils import _make_divisible, by_fan_out, initialize, named, normal


class BlockParams(NamedTuple):
    """Each stage's depth, width and width of a group, and the share that a gate narrows to."""

    stages: list[tuple[int, int, int]]
    se_ratio: float | None

    @classmethod
    def from_init_params(
        cls,
        depth: int,
        w_0: int,
        w_a: float,
        w_m: float,
        group_width: int,
        *,
        se_ratio: float | None = None,
    ) -> BlockParams:
        """Block i is about w_0 + i * w_a wide, rounded to w_0 times a power of w_m."""
        powers = (round(math.log(1 + i * w_a / w_0, w_m)) for i in range(depth))
        depths = Counter(round(w_0 * w_m**power / 8) * 8 for power in powers)
        groups = {width: min(group_width, width) for width in depths}
        return cls([(depths[w], _make_divisible(w, g), g) for w, g in groups.items()], se_ratio)


class _Block(nn.Module):
    def __init__(self, proj: nn.Module | None, f: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.proj, self.f, self.activation = proj, f, activation

    def forward(self, x: Tensor) -> Any:
        return self.activation((x if self.proj is None else self.proj(x)) + self.f(x))


class RegNet(nn.Module):
    """A `stem`, the stages in `trunk_output`, and a linear classifier `fc`."""

    def __init__(
        self,
        block_params: BlockParams,
        num_classes: int = 1000,
        stem_width: int = 32,
        *,
        norm_layer: Layer | None = None,
        activation: Layer | None = None,
    ) -> None:
        super().__init__()
        norm, activation = norm_layer or nn.BatchNorm2d, activation or nn.ReLU
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=activation)
        self.stem, self.trunk_output, inputs = conv(3, stem_width, 3, 2), named(), stem_width
        for stage, (depth, width, group_width) in enumerate(block_params.stages, 1):
            self.trunk_output.add_module(f"block{stage}", blocks := named())
            for number in range(depth):
                proj = None if number else conv(inputs, width, 1, 2, activation_layer=None)
                grouped = conv(width, width, 3, 1 if number else 2, groups=width // group_width)
                f = named(a=conv(inputs, width, 1), b=grouped)
                if block_params.se_ratio:
                    f.se = SqueezeExcitation(
                        width, round(block_params.se_ratio * inputs), activation
                    )
                f.c, inputs = conv(width, width, 1, activation_layer=None), width
                blocks.add_module(
                    f"block{stage}-{number}", _Block(proj, f, activation(inplace=True))
                )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(inputs, num_classes)
        initialize(self, by_fan_out, normal(0.01))

    def forward(self, x: Tensor) -> Any:
        return self.fc(self.avgpool(self.trunk_output(self.stem(x))).flatten(1))


def _x(*sizes: Any, se_ratio: float | None = None) -> Any:
    return partial(RegNet, BlockParams.from_init_params(*sizes, se_ratio=se_ratio))


_y = partial(_x, se_ratio=0.25)

regnet_x_400mf, RegNet_X_400MF_Weights = published("RegNet_X_400MF", _x(22, 24, 24.48, 2.54, 16))
regnet_x_800mf, RegNet_X_800MF_Weights = published("RegNet_X_800MF", _x(16, 56, 35.73, 2.28, 16))
regnet_x_1_6gf, RegNet_X_1_6GF_Weights = published("RegNet_X_1_6GF", _x(18, 80, 34.01, 2.25, 24))
regnet_x_3_2gf, RegNet_X_3_2GF_Weights = published("RegNet_X_3_2GF", _x(25, 88, 26.31, 2.25, 48))
regnet_x_8gf, RegNet_X_8GF_Weights = published("RegNet_X_8GF", _x(23, 80, 49.56, 2.88, 120))
regnet_x_16gf, RegNet_X_16GF_Weights = published("RegNet_X_16GF", _x(22, 216, 55.59, 2.1, 128))
regnet_x_32gf, RegNet_X_32GF_Weights = published("RegNet_X_32GF", _x(23, 320, 69.86, 2.0, 168))
regnet_y_400mf, RegNet_Y_400MF_Weights = published("RegNet_Y_400MF", _y(16, 48, 27.89, 2.09, 8))
regnet_y_800mf, RegNet_Y_800MF_Weights = published("RegNet_Y_800MF", _y(14, 56, 38.84, 2.4, 16))
regnet_y_1_6gf, RegNet_Y_1_6GF_Weights = published("RegNet_Y_1_6GF", _y(27, 48, 20.71, 2.65, 24))
regnet_y_3_2gf, RegNet_Y_3_2GF_Weights = published("RegNet_Y_3_2GF", _y(21, 80, 42.63, 2.66, 24))
regnet_y_8gf, RegNet_Y_8GF_Weights = published("RegNet_Y_8GF", _y(17, 192, 76.82, 2.19, 56))
regnet_y_16gf, RegNet_Y_16GF_Weights = published("RegNet_Y_16GF", _y(18, 200, 106.23, 2.48, 112))
regnet_y_32gf, RegNet_Y_32GF_Weights = published("RegNet_Y_32GF", _y(20, 232, 115.89, 2.53, 232))
regnet_y_128gf, RegNet_Y_128GF_Weights = published("RegNet_Y_128GF", _y(27, 456, 160.83, 2.52, 264))
