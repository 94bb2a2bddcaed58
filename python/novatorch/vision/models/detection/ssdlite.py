"""SSDlite (Sandler et al., 2018): SSD with separable convolutions, on MobileNetV3."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ...ops.misc import Conv2dNormActivation, Layer
from .._api import published
from .._utils import initialize, normal
from ..mobilenetv3 import mobilenet_v3_large, stage_starts
from .anchor_utils import DefaultBoxGenerator
from .backbone_utils import Recipe, freeze
from .ssd import SSD, Counts, SSDHead, SSDScoringHead, each_output

_conv = partial(Conv2dNormActivation, activation_layer=nn.ReLU6)


class SSDLiteClassificationHead(SSDScoringHead):
    """Gives each anchor a logit for each class, the background included."""

    def __init__(
        self, in_channels: Counts, num_anchors: Counts, num_classes: int, norm_layer: Layer
    ) -> None:
        super().__init__(nn.ModuleList(), num_classes)
        for width, anchors in zip(in_channels, num_anchors, strict=True):
            depthwise = _conv(width, width, groups=width, norm_layer=norm_layer)
            self.module_list.append(
                nn.Sequential(depthwise, nn.Conv2d(width, anchors * num_classes, 1))
            )
        initialize(self, normal(0.03))


class SSDLiteHead(SSDHead):
    """It also takes a `norm_layer`."""

    _kind = SSDLiteClassificationHead


class SSDLiteFeatureExtractorMobileNet(nn.Module):
    """The first map is the widened input of block `c4_pos`. Four follow MobileNet's last."""

    def __init__(self, backbone: Any, c4_pos: int, norm_layer: Layer) -> None:
        super().__init__()
        layers, block, conv = (
            list(backbone),
            backbone[c4_pos].block,
            partial(_conv, norm_layer=norm_layer),
        )
        self.features = nn.Sequential(
            nn.Sequential(*layers[:c4_pos], block[0]),
            nn.Sequential(block[1:], *layers[c4_pos + 1 :]),
        )
        self.out_channels = [block[0].out_channels, layers[-1].out_channels, 512, 256, 256, 128]
        self.extra = nn.ModuleList()
        for inputs, outputs in itertools.pairwise(self.out_channels[1:]):
            half = outputs // 2
            steps = (
                conv(inputs, half, 1),
                conv(half, half, 3, 2, groups=half),
                conv(half, outputs, 1),
            )
            self.extra.append(nn.Sequential(*steps))
        initialize(self.extra, normal(0.03))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return each_output(x, [*self.features, *self.extra])


def _on_mobilenet(
    weights: Any, progress: bool, norm_layer: Layer | None = None, **options: Any
) -> Any:
    recipe = Recipe(weights, progress, options, default_trainable=6)
    norm = norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    is_new = recipe.loading["weights"] is None  # ImageNet's weights have the full tail
    features = mobilenet_v3_large(norm_layer=norm, reduced_tail=is_new, **recipe.loading).features
    if is_new:
        initialize(features, normal(0.03))
    freeze(list(features), stage_starts(features), recipe.trainable)
    backbone = SSDLiteFeatureExtractorMobileNet(features, stage_starts(features)[-2], norm)
    anchors = options.get("anchor_generator") or DefaultBoxGenerator([[2, 3]] * 6, 0.2, 0.95)
    counts = backbone.out_channels, anchors.num_anchors_per_location()
    return recipe.finish(
        SSD,
        backbone,
        anchor_generator=anchors,
        size=(320, 320),
        head=SSDLiteHead(*counts, recipe.classes(), norm),
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
        score_thresh=0.001,
        nms_thresh=0.55,
        detections_per_img=300,
        topk_candidates=300,
    )


ssdlite320_mobilenet_v3_large, SSDLite320_MobileNet_V3_Large_Weights = published(
    "SSDLite320_MobileNet_V3_Large", _on_mobilenet, loads=True
)
