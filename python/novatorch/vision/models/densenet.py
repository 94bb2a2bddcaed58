"""Densely connected networks (Huang et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.utils.checkpoint import checkpoint

from ..ops.misc import ReadsOlderKeys
from ._api import published
from ._utils import initialize, named


class _DenseLayer(ReadsOlderKeys):
    _older_key = r"(norm|conv)\.([12])", r"\1\2"

    def __init__(
        self, inputs: int, growth_rate: int, bn_size: int, drop_rate: float, memory_efficient: bool
    ) -> None:
        super().__init__()
        middle = bn_size * growth_rate
        self.norm1, self.relu1 = nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)
        self.conv1 = nn.Conv2d(inputs, middle, 1, bias=False)
        self.norm2, self.relu2 = nn.BatchNorm2d(middle), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(middle, growth_rate, 3, padding=1, bias=False)
        self.drop_rate, self.memory_efficient = drop_rate, memory_efficient

    def _narrowed(self, *earlier: Tensor) -> Any:
        return self.conv1(self.relu1(self.norm1(novatorch.cat(earlier, 1))))

    def forward(self, earlier: Sequence[Tensor]) -> Tensor:
        if self.memory_efficient:
            x = checkpoint(self._narrowed, *earlier, use_reentrant=False)
        else:
            x = self._narrowed(*earlier)
        x = self.conv2(self.relu2(self.norm2(x)))
        return nn.functional.dropout(x, self.drop_rate, self.training) if self.drop_rate else x


class _DenseBlock(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.values():
            features.append(layer(tuple(features)))
        return novatorch.cat(features, 1)


class DenseNet(nn.Module):
    """Blocks in which each layer adds `growth_rate` channels to all those before it."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        width, options = num_init_features, (growth_rate, bn_size, drop_rate, memory_efficient)
        self.features = named(
            conv0=nn.Conv2d(3, width, 7, 2, 3, bias=False),
            norm0=nn.BatchNorm2d(width),
            relu0=nn.ReLU(inplace=True),
            pool0=nn.MaxPool2d(3, 2, 1),
        )
        for stage, depth in enumerate(block_config, 1):
            block = _DenseBlock()
            for number in range(1, depth + 1):
                block[f"denselayer{number}"] = _DenseLayer(width, *options)
                width += growth_rate
            self.features.add_module(f"denseblock{stage}", block)
            if stage < len(block_config):
                transition = named(
                    norm=nn.BatchNorm2d(width),
                    relu=nn.ReLU(inplace=True),
                    conv=nn.Conv2d(width, width // 2, 1, bias=False),
                    pool=nn.AvgPool2d(2),
                )
                self.features.add_module(f"transition{stage}", transition)
                width //= 2
        self.features.add_module("norm5", nn.BatchNorm2d(width))
        self.classifier = nn.Linear(width, num_classes)
        initialize(self, nn.init.kaiming_normal_, lambda weight: weight)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(
            nn.functional.adaptive_avg_pool2d(self.features(x).relu(), 1).flatten(1)
        )


densenet121, DenseNet121_Weights = published(
    "DenseNet121", partial(DenseNet, 32, (6, 12, 24, 16), 64)
)
densenet161, DenseNet161_Weights = published(
    "DenseNet161", partial(DenseNet, 48, (6, 12, 36, 24), 96)
)
densenet169, DenseNet169_Weights = published(
    "DenseNet169", partial(DenseNet, 32, (6, 12, 32, 32), 64)
)
densenet201, DenseNet201_Weights = published(
    "DenseNet201", partial(DenseNet, 32, (6, 12, 48, 32), 64)
)
