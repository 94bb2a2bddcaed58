"""AlexNet (Krizhevsky, 2014), whose features serve perceptual distances."""

from __future__ import annotations

from novatorch import nn

from ._api import published
from ._utils import Pooling


class AlexNet(Pooling):
    """Five convolutions and three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for number, (width, kernel) in enumerate(
            [(64, 11), (192, 5), (384, 3), (256, 3), (256, 3)]
        ):
            conv = nn.Conv2d(inputs, width, kernel, 1 if number else 4, min(kernel // 2, 2))
            self.features += [conv, nn.ReLU(inplace=True)]
            self.features += [nn.MaxPool2d(3, 2)] if number in (0, 1, 4) else []
            inputs = width
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        self.classifier = nn.Sequential()
        for inputs in 256 * 6 * 6, 4096:
            self.classifier += [nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(inplace=True)]
        self.classifier.append(nn.Linear(4096, num_classes))


alexnet, AlexNet_Weights = published("AlexNet", AlexNet)
