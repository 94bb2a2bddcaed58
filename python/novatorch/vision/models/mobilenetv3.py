"""MobileNetV3 (Howard et al., 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ..ops.misc import Conv2dNormActivation, Layer, SqueezeExcitation
from ._api import published
from ._utils import Pooling, _make_divisible, by_fan_out, initialize, normal

# Each block's kernel, inner and outer width, squeeze-excitation, activation and stride.
# fmt: off
_LARGE = [
    (3, 16, 16, False, "RE", 1), (3, 64, 24, False, "RE", 2), (3, 72, 24, False, "RE", 1),
    (5, 72, 40, True, "RE", 2), (5, 120, 40, True, "RE", 1), (5, 120, 40, True, "RE", 1),
    (3, 240, 80, False, "HS", 2), (3, 200, 80, False, "HS", 1), (3, 184, 80, False, "HS", 1),
    (3, 184, 80, False, "HS", 1), (3, 480, 112, True, "HS", 1), (3, 672, 112, True, "HS", 1),
    (5, 672, 160, True, "HS", 2), (5, 960, 160, True, "HS", 1), (5, 960, 160, True, "HS", 1),
]
_SMALL = [
    (3, 16, 16, True, "RE", 2), (3, 72, 24, False, "RE", 2), (3, 88, 24, False, "RE", 1),
    (5, 96, 40, True, "HS", 2), (5, 240, 40, True, "HS", 1), (5, 240, 40, True, "HS", 1),
    (5, 120, 48, True, "HS", 1), (5, 144, 48, True, "HS", 1),
    (5, 288, 96, True, "HS", 2), (5, 576, 96, True, "HS", 1), (5, 576, 96, True, "HS", 1),
]
# fmt: on


class InvertedResidualConfig:
    """The sizes of one block. `activation` is "HS" for Hardswish, and else it is ReLU."""

    def __init__(
        self,
        input_channels: int,
        kernel: int,
        expanded_channels: int,
        out_channels: int,
        use_se: bool,
        activation: str,
        stride: int,
        dilation: int,
        width_mult: float,
    ) -> None:
        widths = input_channels, expanded_channels, out_channels
        scaled = (_make_divisible(width * width_mult) for width in widths)
        self.input_channels, self.expanded_channels, self.out_channels = scaled
        self.kernel, self.stride, self.dilation = kernel, stride, dilation
        self.use_se, self.use_hs = use_se, activation == "HS"


class InvertedResidual(nn.Module):
    """MobileNetV2's block, with a choice of activation and perhaps squeeze-excitation."""

    def __init__(self, cnf: InvertedResidualConfig, norm_layer: Layer) -> None:
        super().__init__()
        inputs, wide, self.out_channels = (
            cnf.input_channels,
            cnf.expanded_channels,
            cnf.out_channels,
        )
        activation = nn.Hardswish if cnf.use_hs else nn.ReLU
        conv = partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=activation)
        stride = 1 if cnf.dilation > 1 else cnf.stride
        self.block = nn.Sequential(*[conv(inputs, wide, 1)] if wide != inputs else [])
        self.block.append(conv(wide, wide, cnf.kernel, stride, groups=wide, dilation=cnf.dilation))
        if cnf.use_se:
            narrow = _make_divisible(wide // 4)
            self.block.append(SqueezeExcitation(wide, narrow, scale_activation=nn.Hardsigmoid))
        self.block.append(conv(wide, self.out_channels, 1, activation_layer=None))
        self.stride = cnf.stride
        self.use_res_connect = cnf.stride == 1 and inputs == self.out_channels

    def forward(self, x: Tensor) -> Any:
        return x + self.block(x) if self.use_res_connect else self.block(x)


class MobileNetV3(Pooling):
    """`features`, and a `classifier` with a hidden layer of `last_channel` units."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[InvertedResidualConfig],
        last_channel: int,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        norm = norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.01)
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        width = inverted_residual_setting[-1].out_channels
        self.features = nn.Sequential(
            conv(3, inverted_residual_setting[0].input_channels, 3, 2),
            *((block or InvertedResidual)(cnf, norm) for cnf in inverted_residual_setting),
            conv(width, 6 * width, 1),
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(
            nn.Linear(6 * width, last_channel),
            nn.Hardswish(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(last_channel, num_classes),
        )
        initialize(self, by_fan_out, normal(0.01))


def stage_starts(features: nn.Sequential) -> list[int]:
    """In either MobileNet: the first layer, the blocks that halve the size, and the last layer."""
    halving = (i for i, layer in enumerate(features) if getattr(layer, "stride", 1) > 1)
    return [0, *halving, len(features) - 1]


def _mobilenet(
    blocks: Sequence[Any],
    hidden: int,
    width_mult: float = 1.0,
    reduced_tail: bool = False,
    dilated: bool = False,
    **options: Any,
) -> MobileNetV3:
    """The last three blocks are the tail, which may be half as wide, or keep its resolution."""
    settings, inputs, divisor = [], 16, 2 if reduced_tail else 1
    for place, (kernel, wide, outputs, *kind) in enumerate(blocks, 3 - len(blocks)):
        wide //= divisor if place > 0 else 1
        outputs //= divisor if place >= 0 else 1
        rest: Any = *kind, 2 if dilated and place >= 0 else 1, width_mult
        settings.append(InvertedResidualConfig(inputs, kernel, wide, outputs, *rest))
        inputs = outputs
    return MobileNetV3(settings, _make_divisible(hidden // divisor * width_mult), **options)


mobilenet_v3_large, MobileNet_V3_Large_Weights = published(
    "MobileNet_V3_Large", partial(_mobilenet, _LARGE, 1280)
)
mobilenet_v3_small, MobileNet_V3_Small_Weights = published(
    "MobileNet_V3_Small", partial(_mobilenet, _SMALL, 1024)
)
