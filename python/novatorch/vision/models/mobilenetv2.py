"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ..ops.misc import Conv2dNormActivation, Layer
from ._api import published
from ._utils import _make_divisible, by_fan_out, initialize, normal

# Each stage's expansion, width, depth and stride.
_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class InvertedResidual(nn.Module):
    """Widens, filters each channel alone, and narrows again, beside a shortcut if that fits."""

    def __init__(
        self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        norm, wide = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        self.conv = nn.Sequential(*[conv(inp, wide, 1)] if expand_ratio != 1 else [])
        self.conv.append(conv(wide, wide, 3, stride, groups=wide))
        self.conv += [nn.Conv2d(wide, oup, 1, bias=False), norm(oup)]
        self.stride, self.out_channels = stride, oup
        self.use_res_connect = stride == 1 and inp == oup

    def forward(self, x: Tensor) -> Any:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """`features`, which end in `last_channel` channels, and a `classifier`."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        norm, block = norm_layer or nn.BatchNorm2d, block or InvertedResidual
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        inputs = _make_divisible(32 * width_mult, round_nearest)
        self.last_channel = _make_divisible(1280 * max(width_mult, 1), round_nearest)
        self.features = nn.Sequential(conv(3, inputs, 3, 2))
        for expansion, width, depth, first_stride in inverted_residual_setting or _STAGES:
            outputs = _make_divisible(width * width_mult, round_nearest)
            for stride in [first_stride] + [1] * (depth - 1):
                self.features.append(block(inputs, outputs, stride, expansion, norm_layer=norm))
                inputs = outputs
        self.features.append(conv(inputs, self.last_channel, 1))
        scores = nn.Linear(self.last_channel, num_classes)
        self.classifier = nn.Sequential(nn.Dropout(dropout), scores)
        initialize(self, by_fan_out, normal(0.01))

    def forward(self, x: Tensor) -> Any:
        return self.classifier(nn.functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


mobilenet_v2, MobileNet_V2_Weights = published("MobileNet_V2", MobileNetV2)
