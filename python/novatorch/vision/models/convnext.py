"""ConvNeXt (Liu et al., 2022)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy

import novatorch
from novatorch import Tensor, nn

from ..ops import Conv2dNormActivation, Permute, StochasticDepth
from ..ops.misc import Layer
from ._api import published
from ._utils import initialize, normal


class LayerNorm2d(nn.LayerNorm):
    """Over the channels of [batch, channels, height, width]."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CNBlock(nn.Module):
    """A 7 x 7 filter of each channel and an MLP of each pixel, scaled and added to the input."""

    def __init__(
        self,
        dim: int,
        layer_scale: float,
        stochastic_depth_prob: float,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.Conv2d(dim, dim, 7, padding=3, groups=dim),
            Permute([0, 2, 3, 1]),
            norm_layer(dim) if norm_layer else nn.LayerNorm(dim, eps=1e-6),
            nn.Linear(dim, 4 * dim),
            nn.GELU(),
            nn.Linear(4 * dim, dim),
            Permute([0, 3, 1, 2]),
        )
        self.layer_scale = nn.Parameter(novatorch.full((dim, 1, 1), float(layer_scale)))
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")

    def forward(self, x: Tensor) -> Any:
        return self.stochastic_depth(self.layer_scale * self.block(x)) + x


class CNBlockConfig(NamedTuple):
    """A stage, after which the size is halved unless `out_channels` is None."""

    input_channels: int
    out_channels: int | None
    num_layers: int


class ConvNeXt(nn.Module):
    """`features`, and a `classifier` of a norm, a flattening and a linear layer."""

    def __init__(
        self,
        block_setting: Sequence[CNBlockConfig],
        stochastic_depth_prob: float = 0.0,
        layer_scale: float = 1e-6,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        block, norm = block or CNBlock, norm_layer or partial(LayerNorm2d, eps=1e-6)
        total = sum(stage.num_layers for stage in block_setting)
        rates = iter(numpy.linspace(0, stochastic_depth_prob, total).tolist())
        stem = Conv2dNormActivation(3, block_setting[0][0], 4, 4, 0, 1, norm, None, bias=True)
        self.features = nn.Sequential(stem)
        for width, outputs, depth in block_setting:
            blocks = (block(width, layer_scale, next(rates)) for _ in range(depth))
            self.features.append(nn.Sequential(*blocks))
            if outputs is not None:
                self.features.append(nn.Sequential(norm(width), nn.Conv2d(width, outputs, 2, 2)))
        self.avgpool, width = nn.AdaptiveAvgPool2d(1), outputs or width
        self.classifier = nn.Sequential(norm(width), nn.Flatten(1), nn.Linear(width, num_classes))
        initialize(self, normal(0.02), normal(0.02))

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)))


def _convnext(width: int, depth: int, rate: float, /, **options: Any) -> ConvNeXt:
    stages = [CNBlockConfig(width << i, 2 * width << i, n) for i, n in enumerate((3, 3, depth))]
    stages.append(CNBlockConfig(8 * width, None, 3))
    return ConvNeXt(stages, **{"stochastic_depth_prob": rate, **options})


convnext_tiny, ConvNeXt_Tiny_Weights = published("ConvNeXt_Tiny", partial(_convnext, 96, 9, 0.1))
convnext_small, ConvNeXt_Small_Weights = published(
    "ConvNeXt_Small", partial(_convnext, 96, 27, 0.4)
)
convnext_base, ConvNeXt_Base_Weights = published("ConvNeXt_Base", partial(_convnext, 128, 27, 0.5))
convnext_large, ConvNeXt_Large_Weights = published(
    "ConvNeXt_Large", partial(_convnext, 192, 27, 0.5)
)
