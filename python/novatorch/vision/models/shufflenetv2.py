"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ..ops import Conv2dNormActivation
from ._api import published


class InvertedResidual(nn.Module):
    """Two branches whose channels are interleaved. With a stride of 1, each takes half of them."""

    def __init__(self, inp: int, oup: int, stride: int) -> None:
        super().__init__()
        self.stride, half = stride, oup // 2

        def filtered(inputs: int) -> list[nn.Module]:
            depthwise = Conv2dNormActivation(
                inputs, inputs, 3, stride, 1, inputs, activation_layer=None
            )
            return [*depthwise, *Conv2dNormActivation(inputs, half, 1)]

        self.branch1 = nn.Sequential(*filtered(inp) if stride > 1 else [])
        mixed = Conv2dNormActivation(inp if stride > 1 else half, half, 1)
        self.branch2 = nn.Sequential(*mixed, *filtered(half))

    def forward(self, x: Tensor) -> Tensor:
        first, second = (x, x) if self.stride > 1 else x.chunk(2, 1)
        return novatorch.stack([self.branch1(first), self.branch2(second)], 2).flatten(1, 2)


class ShuffleNetV2(nn.Module):
    """A stem, three stages, a last convolution and a linear classifier `fc`."""

    def __init__(
        self,
        stages_repeats: Sequence[int],
        stages_out_channels: Sequence[int],
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        inputs, *widths, last = stages_out_channels
        self.conv1, self.maxpool = Conv2dNormActivation(3, inputs, 3, 2), nn.MaxPool2d(3, 2, 1)
        for stage, (depth, width) in enumerate(zip(stages_repeats, widths, strict=True), 2):
            later = (InvertedResidual(width, width, 1) for _ in range(1, depth))
            self.add_module(
                f"stage{stage}", nn.Sequential(InvertedResidual(inputs, width, 2), *later)
            )
            inputs = width
        self.conv5, self.fc = Conv2dNormActivation(inputs, last, 1), nn.Linear(last, num_classes)

    def forward(self, x: Tensor) -> Any:
        x = self.stage4(self.stage3(self.stage2(self.maxpool(self.conv1(x)))))
        return self.fc(self.conv5(x).mean((2, 3)))


def _of_width(width: int, last: int = 1024) -> Any:
    return partial(ShuffleNetV2, (4, 8, 4), (24, width, 2 * width, 4 * width, last))


shufflenet_v2_x0_5, ShuffleNet_V2_X0_5_Weights = published("ShuffleNet_V2_X0_5", _of_width(48))
shufflenet_v2_x1_0, ShuffleNet_V2_X1_0_Weights = published("ShuffleNet_V2_X1_0", _of_width(116))
shufflenet_v2_x1_5, ShuffleNet_V2_X1_5_Weights = published("ShuffleNet_V2_X1_5", _of_width(176))
shufflenet_v2_x2_0, ShuffleNet_V2_X2_0_Weights = published(
    "ShuffleNet_V2_X2_0", _of_width(244, 2048)
)
