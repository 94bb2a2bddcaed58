"""EfficientNet and EfficientNetV2 (Tan and Le, 2019 and 2021)."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ..ops import Conv2dNormActivation, SqueezeExcitation, StochasticDepth
from ..ops.misc import Layer
from ._api import published
from ._utils import Pooling, _make_divisible, by_fan_out, initialize


class MBConvConfig:
    """The sizes of one stage, before they are scaled."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        block: Layer | None = None,
    ) -> None:
        self.expand_ratio, self.kernel, self.stride = expand_ratio, kernel, stride
        self.input_channels = _make_divisible(input_channels * width_mult)
        self.out_channels = _make_divisible(out_channels * width_mult)
        self.num_layers, self.block = math.ceil(num_layers * depth_mult), block or MBConv


class MBConv(nn.Module):
    """Widens, filters each channel alone, gates and narrows, beside a shortcut if that fits."""

    def __init__(self, cnf: MBConvConfig, stochastic_depth_prob: float, norm_layer: Layer) -> None:
        super().__init__()
        conv = partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=nn.SiLU)
        wide = _make_divisible(cnf.input_channels * cnf.expand_ratio)
        self.block = nn.Sequential(*self._layers(cnf, conv, wide))
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")
        self.use_res_connect = cnf.stride == 1 and cnf.input_channels == cnf.out_channels
        self.out_channels = cnf.out_channels

    def _layers(self, cnf: MBConvConfig, conv: Layer, wide: int) -> list[nn.Module]:
        return [
            *([conv(cnf.input_channels, wide, 1)] if wide != cnf.input_channels else []),
            conv(wide, wide, cnf.kernel, cnf.stride, groups=wide),
            SqueezeExcitation(wide, max(cnf.input_channels // 4, 1), nn.SiLU),
            conv(wide, cnf.out_channels, 1, activation_layer=None),
        ]

    def forward(self, x: Tensor) -> Any:
        return x + self.stochastic_depth(self.block(x)) if self.use_res_connect else self.block(x)


class FusedMBConv(MBConv):
    """One full convolution widens and filters, and there is no gate."""

    def _layers(self, cnf: MBConvConfig, conv: Layer, wide: int) -> list[nn.Module]:
        if wide == cnf.input_channels:
            return [conv(wide, cnf.out_channels, cnf.kernel, cnf.stride)]
        widening = conv(cnf.input_channels, wide, cnf.kernel, cnf.stride)
        return [widening, conv(wide, cnf.out_channels, 1, activation_layer=None)]


FusedMBConvConfig = partial(MBConvConfig, block=FusedMBConv)


class EfficientNet(Pooling):
    """`features` has a stem, the stages and a last convolution. `classifier[1]` gives scores."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[MBConvConfig],
        dropout: float,
        stochastic_depth_prob: float = 0.2,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        last_channel: int | None = None,
    ) -> None:
        super().__init__()
        stages, norm = inverted_residual_setting, norm_layer or nn.BatchNorm2d
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.SiLU)
        depth = sum(cnf.num_layers for cnf in stages)
        rates = (stochastic_depth_prob * number / depth for number in range(depth))
        self.features = nn.Sequential(conv(3, stages[0].input_channels, 3, 2))
        for first in stages:
            later = copy.copy(first)
            later.input_channels, later.stride = first.out_channels, 1
            blocks = [first] + [later] * (first.num_layers - 1)
            self.features.append(
                nn.Sequential(*(cnf.block(cnf, next(rates), norm) for cnf in blocks))
            )
        width = last_channel or 4 * stages[-1].out_channels
        self.features.append(conv(stages[-1].out_channels, width, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, num_classes))
        bound = num_classes**-0.5
        initialize(self, by_fan_out, partial(nn.init.uniform_, a=-bound, b=bound))


def _first(width_mult: float, depth_mult: float, /, **options: Any) -> EfficientNet:
    expansions, kernels, strides = (1, *[6] * 6), (3, 3, 5, 3, 5, 5, 3), (1, 2, 2, 2, 1, 2, 1)
    widths, depths = (32, 16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1)
    rows = zip(expansions, kernels, strides, widths, widths[1:], depths, strict=False)
    scaled = partial(MBConvConfig, width_mult=width_mult, depth_mult=depth_mult)
    return EfficientNet([scaled(*row) for row in rows], **options)


def _second(widths: Sequence[int], depths: Sequence[int], /, **options: Any) -> EfficientNet:
    expansions, strides = (1, 4, 4, 4, 6, 6, 6), (1, 2, 2, 2, 1, 2, 1)
    kinds: list[Any] = [FusedMBConvConfig] * 3 + [MBConvConfig] * 4
    rows = zip(kinds, expansions, strides, (widths[0], *widths), widths, depths, strict=False)
    stages = [kind(expansion, 3, *rest) for kind, expansion, *rest in rows]
    norm = partial(nn.BatchNorm2d, eps=0.001)
    return EfficientNet(stages, **{"norm_layer": norm, "last_channel": 1280, **options})


_largest = partial(_first, norm_layer=partial(nn.BatchNorm2d, eps=0.001, momentum=0.01))

efficientnet_b0, EfficientNet_B0_Weights = published(
    "EfficientNet_B0", partial(_first, 1.0, 1.0, dropout=0.2)
)
efficientnet_b1, EfficientNet_B1_Weights = published(
    "EfficientNet_B1", partial(_first, 1.0, 1.1, dropout=0.2)
)
efficientnet_b2, EfficientNet_B2_Weights = published(
    "EfficientNet_B2", partial(_first, 1.1, 1.2, dropout=0.3)
)
efficientnet_b3, EfficientNet_B3_Weights = published(
    "EfficientNet_B3", partial(_first, 1.2, 1.4, dropout=0.3)
)
efficientnet_b4, EfficientNet_B4_Weights = published(
    "EfficientNet_B4", partial(_first, 1.4, 1.8, dropout=0.4)
)
efficientnet_b5, EfficientNet_B5_Weights = published(
    "EfficientNet_B5", partial(_largest, 1.6, 2.2, dropout=0.4)
)
efficientnet_b6, EfficientNet_B6_Weights = published(
    "EfficientNet_B6", partial(_largest, 1.8, 2.6, dropout=0.5)
)
efficientnet_b7, EfficientNet_B7_Weights = published(
    "EfficientNet_B7", partial(_largest, 2.0, 3.1, dropout=0.5)
)
efficientnet_v2_s, EfficientNet_V2_S_Weights = published(
    "EfficientNet_V2_S",
    partial(_second, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), dropout=0.2),
)
efficientnet_v2_m, EfficientNet_V2_M_Weights = published(
    "EfficientNet_V2_M",
    partial(_second, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), dropout=0.3),
)
efficientnet_v2_l, EfficientNet_V2_L_Weights = published(
    "EfficientNet_V2_L",
    partial(_second, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), dropout=0.4),
)
