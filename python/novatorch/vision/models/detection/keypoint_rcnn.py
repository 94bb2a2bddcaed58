"""Mask R-CNN's variant for key points (He et al., 2017)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from novatorch import Tensor, nn

from .._api import published, require
from .._utils import by_fan_out, initialize
from .faster_rcnn import FasterRCNN, first_recipe, pyramid_pool


class KeypointRCNNHeads(nn.Sequential):
    """Convolutions of 3 x 3, with the widths in `layers`, and a ReLU after each."""

    def __init__(self, in_channels: int, layers: Sequence[int]) -> None:
        super().__init__()
        for inputs, outputs in itertools.pairwise([in_channels, *layers]):
            self.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)])
        initialize(self, by_fan_out)


class KeypointRCNNPredictor(nn.Module):
    """Gives each point a heat map of four times the size."""

    def __init__(self, in_channels: int, num_keypoints: int) -> None:
        super().__init__()
        self.kps_score_lowres: Any = nn.ConvTranspose2d(in_channels, num_keypoints, 4, 2, 1)
        by_fan_out(self.kps_score_lowres.weight)
        nn.init.zeros_(self.kps_score_lowres.bias)
        self.up_scale, self.out_channels = 2, num_keypoints

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.interpolate(self.kps_score_lowres(x), None, self.up_scale, "bilinear")


class KeypointRCNN(FasterRCNN):
    """Targets and results also have "keypoints" [count, points, 3]: x, y and visibility."""

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        min_size: int | Sequence[int] | None = None,
        *args: Any,
        keypoint_roi_pool: nn.Module | None = None,
        keypoint_head: nn.Module | None = None,
        keypoint_predictor: nn.Module | None = None,
        num_keypoints: int | None = None,
        **kwargs: Any,
    ) -> None:
        if num_keypoints is not None and keypoint_predictor is not None:
            raise ValueError("KeypointRCNN: pass num_keypoints or keypoint_predictor, but not both")
        sizes = min_size or tuple(range(640, 801, 32))
        super().__init__(backbone, num_classes, sizes, *args, **kwargs)
        heads, points = self.roi_heads, num_keypoints or 17
        heads.keypoint_roi_pool = keypoint_roi_pool or pyramid_pool(14)
        heads.keypoint_head = keypoint_head or KeypointRCNNHeads(backbone.out_channels, [512] * 8)
        heads.keypoint_predictor = keypoint_predictor or KeypointRCNNPredictor(512, points)


def _of_people(weights: Any, progress: bool, **options: Any) -> Any:
    if weights is not None:
        require(options, "num_keypoints", len(weights.meta["keypoint_names"]))
    return first_recipe(KeypointRCNN, weights, progress, 2, **options)


keypointrcnn_resnet50_fpn, KeypointRCNN_ResNet50_FPN_Weights = published(
    "KeypointRCNN_ResNet50_FPN", _of_people, loads=True
)
