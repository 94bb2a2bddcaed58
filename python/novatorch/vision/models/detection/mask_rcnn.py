"""Mask R-CNN (He et al., 2017)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import nn

from ...ops.misc import Conv2dNormActivation, Layer, ReadsOlderKeys
from .._api import published
from .._utils import by_fan_out, initialize
from .faster_rcnn import FasterRCNN, first_recipe, pyramid_pool, second_recipe


class MaskRCNNHeads(ReadsOlderKeys, nn.Sequential):
    """Convolutions of 3 x 3, with the widths in `layers`."""

    _older_key = r"mask_fcn(\d+)", lambda match: f"{int(match[1]) - 1}.0"

    def __init__(
        self,
        in_channels: int,
        layers: Sequence[int],
        dilation: int,
        norm_layer: Layer | None = None,
    ) -> None:
        conv = partial(Conv2dNormActivation, dilation=dilation, norm_layer=norm_layer)
        super().__init__(*(conv(*pair) for pair in itertools.pairwise([in_channels, *layers])))
        initialize(self, by_fan_out)


class MaskRCNNPredictor(nn.Sequential):
    """Doubles the size, and gives each class a map of logits."""

    def __init__(self, in_channels: int, dim_reduced: int, num_classes: int) -> None:
        super().__init__()
        self.conv5_mask = nn.ConvTranspose2d(in_channels, dim_reduced, 2, 2)
        self.relu = nn.ReLU(inplace=True)
        self.mask_fcn_logits = nn.Conv2d(dim_reduced, num_classes, 1)
        by_fan_out(self.conv5_mask.weight)
        by_fan_out(self.mask_fcn_logits.weight)


class MaskRCNN(FasterRCNN):
    """Targets also have "masks" [count, height, width]. A result's are [count, 1, ...], 0 to 1."""

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        *args: Any,
        mask_roi_pool: nn.Module | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        if (num_classes is None) == (mask_predictor is None):
            raise ValueError("MaskRCNN: pass either num_classes or mask_predictor")
        super().__init__(backbone, num_classes, *args, **kwargs)
        heads = self.roi_heads
        heads.mask_roi_pool = mask_roi_pool or pyramid_pool(14)
        heads.mask_head = mask_head or MaskRCNNHeads(backbone.out_channels, [256] * 4, 1)
        heads.mask_predictor = mask_predictor or MaskRCNNPredictor(256, 256, num_classes or 0)


def _second(weights: Any, progress: bool, **options: Any) -> Any:
    options.setdefault("mask_head", MaskRCNNHeads(256, [256] * 4, 1, nn.BatchNorm2d))
    return second_recipe(MaskRCNN, weights, progress, **options)


maskrcnn_resnet50_fpn, MaskRCNN_ResNet50_FPN_Weights = published(
    "MaskRCNN_ResNet50_FPN", partial(first_recipe, MaskRCNN), loads=True
)
maskrcnn_resnet50_fpn_v2, MaskRCNN_ResNet50_FPN_V2_Weights = published(
    "MaskRCNN_ResNet50_FPN_V2", _second, loads=True
)
