"""The light segmentation head of MobileNetV3 (Howard et al., 2019)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from novatorch import Tensor, nn

from ...ops import Conv2dNormActivation
from .._api import loaded, published
from ..mobilenetv3 import mobilenet_v3_large
from ._utils import dilated_backbone, resized


class LRASPPHead(nn.Module):
    """Adds the scores of the fine features, "low", to those of the gated coarse ones, "high"."""

    def __init__(
        self, low_channels: int, high_channels: int, num_classes: int, inter_channels: int
    ) -> None:
        super().__init__()
        self.cbr = Conv2dNormActivation(high_channels, inter_channels, 1)
        gate = nn.Conv2d(high_channels, inter_channels, 1, bias=False)
        self.scale = nn.Sequential(nn.AdaptiveAvgPool2d(1), gate, nn.Sigmoid())
        self.low_classifier = nn.Conv2d(low_channels, num_classes, 1)
        self.high_classifier = nn.Conv2d(inter_channels, num_classes, 1)

    def forward(self, input: Mapping[str, Tensor]) -> Any:
        low, high = input["low"], input["high"]
        gated = resized(self.cbr(high) * self.scale(high), low)
        return self.low_classifier(low) + self.high_classifier(gated)


class LRASPP(nn.Module):
    """A `backbone` that gives "low" and "high", and an `LRASPPHead` as `classifier`."""

    def __init__(
        self,
        backbone: nn.Module,
        low_channels: int,
        high_channels: int,
        num_classes: int,
        inter_channels: int = 128,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.classifier = LRASPPHead(low_channels, high_channels, num_classes, inter_channels)

    def forward(self, input: Tensor) -> dict[str, Tensor]:
        return OrderedDict(out=resized(self.classifier(self.backbone(input)), input))


def _lraspp(weights: Any, progress: bool, num_classes: int | None = None, **options: Any) -> Any:
    if options.pop("aux_loss", False):
        raise NotImplementedError("LR-ASPP has no auxiliary classifier; leave aux_loss out")
    body, high, low = dilated_backbone(
        mobilenet_v3_large, ("high", "low"), weights, progress, options
    )
    return loaded(LRASPP(body, low, high, num_classes or 21, **options), weights, progress)


lraspp_mobilenet_v3_large, LRASPP_MobileNet_V3_Large_Weights = published(
    "LRASPP_MobileNet_V3_Large", _lraspp, loads=True
)
