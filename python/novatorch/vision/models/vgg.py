"""VGG (Simonyan and Zisserman, 2014), whose features serve perceptual losses and style transfer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ._weights import published

_WIDTHS = 64, 128, 256, 512, 512


class VGG(nn.Module):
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
            self.apply(_initialize)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _initialize(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    elif isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.01)
    if getattr(module, "bias", None) is not None:
        nn.init.zeros_(module.bias)


def _vgg(depths: Sequence[int], with_norms: bool, **options: Any) -> VGG:
    features, inputs = nn.Sequential(), 3
    for width, depth in zip(_WIDTHS, depths, strict=True):
        for _ in range(depth):
            norm = [nn.BatchNorm2d(width)] if with_norms else []
            features += [nn.Conv2d(inputs, width, 3, padding=1), *norm, nn.ReLU(inplace=True)]
            inputs = width
        features.append(nn.MaxPool2d(2))
    return VGG(features, **options)


vgg11, VGG11_Weights = published("VGG11", partial(_vgg, (1, 1, 2, 2, 2), False), "8a719046")
vgg16, VGG16_Weights = published("VGG16", partial(_vgg, (2, 2, 3, 3, 3), False), "397923af")
vgg16_bn, VGG16_BN_Weights = published("VGG16_BN", partial(_vgg, (2, 2, 3, 3, 3), True), "6c64b313")
vgg19, VGG19_Weights = published("VGG19", partial(_vgg, (2, 2, 4, 4, 4), False), "dcbb9e9d")
vgg19_bn, VGG19_BN_Weights = published("VGG19_BN", partial(_vgg, (2, 2, 4, 4, 4), True), "c79401a0")
