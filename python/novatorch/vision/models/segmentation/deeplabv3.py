"""DeepLabV3 (Chen et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...ops import Conv2dNormActivation
from .._api import published
from ..mobilenetv3 import mobilenet_v3_large
from ..resnet import resnet50, resnet101
from ._utils import _SimpleSegmentationModel, resized
from .fcn import assemble


class DeepLabV3(_SimpleSegmentationModel):
    """A `backbone`, a `classifier` and perhaps an `aux_classifier`."""


class ASPP(nn.Module):
    """Mixes a 1 x 1 convolution, a dilated one for each rate, and the mean of the whole image."""

    def __init__(
        self, in_channels: int, atrous_rates: Sequence[int], out_channels: int = 256
    ) -> None:
        super().__init__()
        conv = partial(Conv2dNormActivation, in_channels, out_channels)
        pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), *conv(1))
        self.convs = nn.ModuleList([conv(1), *(conv(3, dilation=r) for r in atrous_rates), pooled])
        mixing = Conv2dNormActivation(len(self.convs) * out_channels, out_channels, 1)
        self.project = nn.Sequential(*mixing, nn.Dropout(0.5))

    def forward(self, x: Tensor) -> Any:
        *local, whole = (conv(x) for conv in self.convs)
        return self.project(novatorch.cat([*local, resized(whole, x).to(whole.dtype)], 1))


class DeepLabHead(nn.Sequential):
    """`ASPP` and two convolutions. The last, item 4, gives the scores."""

    def __init__(
        self, in_channels: int, num_classes: int, atrous_rates: Sequence[int] = (12, 24, 36)
    ) -> None:
        hidden = Conv2dNormActivation(256, 256)
        super().__init__(ASPP(in_channels, atrous_rates), *hidden, nn.Conv2d(256, num_classes, 1))


_deeplab = partial(assemble, DeepLabV3, DeepLabHead)
deeplabv3_resnet50, DeepLabV3_ResNet50_Weights = published(
    "DeepLabV3_ResNet50", partial(_deeplab, resnet50), loads=True
)
deeplabv3_resnet101, DeepLabV3_ResNet101_Weights = published(
    "DeepLabV3_ResNet101", partial(_deeplab, resnet101), loads=True
)
deeplabv3_mobilenet_v3_large, DeepLabV3_MobileNet_V3_Large_Weights = published(
    "DeepLabV3_MobileNet_V3_Large", partial(_deeplab, mobilenet_v3_large), loads=True
)
