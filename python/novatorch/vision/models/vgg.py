"""VGG (Simonyan and Zisserman, 2014), whose features serve perceptual losses and style transfer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import nn

from ._api import published
from ._utils import Pooling, by_fan_out, initialize, normal

_WIDTHS = 64, 128, 256, 512, 512


class VGG(Pooling):
    """`features`, which end in 512 channels, and a `classifier` of three linear layers."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in 512 * 7 * 7, 4096:
            self.classifier += [nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)]
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            initialize(self, by_fan_out, normal(0.01))


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A 3 x 3 convolution and a ReLU for each width in the list, and a pool for each "M"."""
    features, inputs = nn.Sequential(), 3
    for width in cfg:
        if isinstance(width, str):
            features.append(nn.MaxPool2d(2))
        else:
            norm = [nn.BatchNorm2d(width)] if batch_norm else []
            features += [nn.Conv2d(inputs, width, 3, padding=1), *norm, nn.ReLU(inplace=True)]
            inputs = width
    return features


def _vgg(depths: Sequence[int], with_norms: bool, **options: Any) -> VGG:
    stages: list[Any] = [[width] * n + ["M"] for width, n in zip(_WIDTHS, depths, strict=True)]
    return VGG(make_layers([step for stage in stages for step in stage], with_norms), **options)


vgg11, VGG11_Weights = published("VGG11", partial(_vgg, (1, 1, 2, 2, 2), False))
vgg11_bn, VGG11_BN_Weights = published("VGG11_BN", partial(_vgg, (1, 1, 2, 2, 2), True))
vgg13, VGG13_Weights = published("VGG13", partial(_vgg, (2, 2, 2, 2, 2), False))
vgg13_bn, VGG13_BN_Weights = published("VGG13_BN", partial(_vgg, (2, 2, 2, 2, 2), True))
vgg16, VGG16_Weights = published("VGG16", partial(_vgg, (2, 2, 3, 3, 3), False))
vgg16_bn, VGG16_BN_Weights = published("VGG16_BN", partial(_vgg, (2, 2, 3, 3, 3), True))
vgg19, VGG19_Weights = published("VGG19", partial(_vgg, (2, 2, 4, 4, 4), False))
vgg19_bn, VGG19_BN_Weights = published("VGG19_BN", partial(_vgg, (2, 2, 4, 4, 4), True))
