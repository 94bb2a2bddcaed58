"""What the models of segmentation share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from novatorch import Tensor, nn

from .._api import Builder, backbone_weights
from .._utils import IntermediateLayerGetter
from ..mobilenetv3 import mobilenet_v3_large, stage_starts


def resized(x: Tensor, like: Tensor) -> Tensor:
    return nn.functional.interpolate(x, like.shape[-2:], mode="bilinear")


class _SimpleSegmentationModel(nn.Module):
    """Classifies the backbone's "out", and perhaps its "aux", and resizes both to the input."""

    def __init__(
        self, backbone: nn.Module, classifier: nn.Module, aux_classifier: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.classifier, self.aux_classifier = backbone, classifier, aux_classifier

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = self.backbone(x)
        scores = OrderedDict(out=resized(self.classifier(features["out"]), x))
        if self.aux_classifier is not None:
            scores["aux"] = resized(self.aux_classifier(features["aux"]), x)
        return scores


def dilated_backbone(
    build: Builder, names: Sequence[str], weights: Any, progress: bool, options: dict[str, Any]
) -> tuple[nn.Module, int, int]:
    """It gives its last features and perhaps earlier ones, by these names. Their widths follow."""
    how = {"weights": backbone_weights(options, weights, "IMAGENET1K_V1"), "progress": progress}
    layers: Sequence[Any]
    if build is mobilenet_v3_large:
        network = build(dilated=True, **how).features
        last, earlier = stage_starts(network)[-1], stage_starts(network)[-4]
        layers, widths = (
            (last, earlier),
            (network[last].out_channels, network[earlier].out_channels),
        )
    else:
        network = build(replace_stride_with_dilation=[False, True, True], **how)
        layers, widths = ("layer4", "layer3"), (2048, 1024)
    return IntermediateLayerGetter(
        network, dict(zip(map(str, layers), names, strict=False))
    ), *widths
