"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ._api import published
from ._utils import initialize, normal

# The stem's width and kernel, and which of the eight Fire modules come after a pool.
_VERSIONS = {"1_0": (96, 7, (0, 3, 7)), "1_1": (64, 3, (0, 2, 4))}


class Fire(nn.Module):
    """A narrow 1 x 1 convolution, and then one of 1 x 1 beside one of 3 x 3."""

    def __init__(
        self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int
    ) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(inplanes, squeeze_planes, 1)
        self.expand1x1 = nn.Conv2d(squeeze_planes, expand1x1_planes, 1)
        self.expand3x3 = nn.Conv2d(squeeze_planes, expand3x3_planes, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x).relu()
        return novatorch.cat([self.expand1x1(x), self.expand3x3(x)], 1).relu()


class SqueezeNet(nn.Module):
    """`features`, and a `classifier` whose item 1 is a convolution with a channel a class."""

    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise ValueError(f"SqueezeNet: got version {version!r}; pass one of {[*_VERSIONS]}")
        self.num_classes, (width, kernel, pooled) = num_classes, _VERSIONS[version]
        self.features = nn.Sequential(nn.Conv2d(3, width, kernel, 2), nn.ReLU(inplace=True))
        for number in range(8):
            narrow = 16 * (number // 2 + 1)
            self.features += [nn.MaxPool2d(3, 2, ceil_mode=True)] if number in pooled else []
            self.features.append(Fire(width, narrow, 4 * narrow, 4 * narrow))
            width = 8 * narrow
        scores = nn.Conv2d(width, num_classes, 1), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(dropout), *scores)
        initialize(self.features, nn.init.kaiming_uniform_)
        initialize(self.classifier, normal(0.01))

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.features(x)).flatten(1)


squeezenet1_0, SqueezeNet1_0_Weights = published("SqueezeNet1_0", partial(SqueezeNet, "1_0"))
squeezenet1_1, SqueezeNet1_1_Weights = published("SqueezeNet1_1", partial(SqueezeNet, "1_1"))
