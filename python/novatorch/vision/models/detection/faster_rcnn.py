"""Faster R-CNN (Ren et al., 2015)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from novatorch import Tensor, nn

from ...ops import Conv2dNormActivation, MultiScaleRoIAlign
from ...ops.misc import Layer
from .._api import published
from .._utils import by_fan_out, initialize
from ..mobilenetv3 import mobilenet_v3_large
from .anchor_utils import AnchorGenerator
from .backbone_utils import Recipe, _mobilenet_extractor
from .roi_heads import RoIHeads
from .rpn import RegionProposalNetwork, RPNHead
from .transform import Detector, GeneralizedRCNNTransform, ImageList

SIZES, RATIOS = (32, 64, 128, 256, 512), (0.5, 1.0, 2.0)


def pyramid_pool(size: int) -> MultiScaleRoIAlign:
    return MultiScaleRoIAlign(["0", "1", "2", "3"], size, 2)


class GeneralizedRCNN(Detector):
    """A detector of two stages: `rpn` proposes boxes, and `roi_heads` looks into each."""

    def __init__(
        self, backbone: nn.Module, rpn: nn.Module, roi_heads: nn.Module, transform: nn.Module
    ) -> None:
        super().__init__()
        self.transform, self.backbone, self.rpn, self.roi_heads = (
            transform,
            backbone,
            rpn,
            roi_heads,
        )

    def _detect(self, images: ImageList, features: dict[str, Tensor], targets: Any) -> Any:
        proposals, first_losses = self.rpn(images, features, targets)
        detections, losses = self.roi_heads(features, proposals, images.image_sizes, targets)
        return losses | first_losses if self.training else detections


class TwoMLPHead(nn.Module):
    """Two linear layers, each with a ReLU."""

    def __init__(self, in_channels: int, representation_size: int) -> None:
        super().__init__()
        self.fc6 = nn.Linear(in_channels, representation_size)
        self.fc7 = nn.Linear(representation_size, representation_size)

    def forward(self, x: Tensor) -> Any:
        return self.fc7(self.fc6(x.flatten(1)).relu()).relu()


class FastRCNNConvFCHead(nn.Sequential):
    """Convolutions and then linear layers, of these widths, for (channels, height, width)."""

    def __init__(
        self,
        input_size: Sequence[int],
        conv_layers: Sequence[int],
        fc_layers: Sequence[int],
        norm_layer: Layer | None = None,
    ) -> None:
        widths = input_size[0], *conv_layers
        convs = (
            Conv2dNormActivation(*pair, norm_layer=norm_layer)
            for pair in itertools.pairwise(widths)
        )
        super().__init__(*convs, nn.Flatten())
        for pair in itertools.pairwise([widths[-1] * input_size[1] * input_size[2], *fc_layers]):
            self.extend([nn.Linear(*pair), nn.ReLU(inplace=True)])
        initialize(self, by_fan_out)


class FastRCNNPredictor(nn.Module):
    """Gives each class, the background included, a logit and a code for its box."""

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.cls_score = nn.Linear(in_channels, num_classes)
        self.bbox_pred = nn.Linear(in_channels, 4 * num_classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.cls_score(x.flatten(1)), self.bbox_pred(x.flatten(1))


class FasterRCNN(GeneralizedRCNN):
    """The backbone has `out_channels`. Class 0 is the background, and counts in `num_classes`.

    Further keywords go to `GeneralizedRCNNTransform`.
    """

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        min_size: int | Sequence[int] = 800,
        max_size: int = 1333,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        rpn_anchor_generator: Any = None,
        rpn_head: nn.Module | None = None,
        rpn_pre_nms_top_n_train: int = 2000,
        rpn_pre_nms_top_n_test: int = 1000,
        rpn_post_nms_top_n_train: int = 2000,
        rpn_post_nms_top_n_test: int = 1000,
        rpn_nms_thresh: float = 0.7,
        rpn_fg_iou_thresh: float = 0.7,
        rpn_bg_iou_thresh: float = 0.3,
        rpn_batch_size_per_image: int = 256,
        rpn_positive_fraction: float = 0.5,
        rpn_score_thresh: float = 0.0,
        box_roi_pool: Any = None,
        box_head: nn.Module | None = None,
        box_predictor: nn.Module | None = None,
        box_score_thresh: float = 0.05,
        box_nms_thresh: float = 0.5,
        box_detections_per_img: int = 100,
        box_fg_iou_thresh: float = 0.5,
        box_bg_iou_thresh: float = 0.5,
        box_batch_size_per_image: int = 512,
        box_positive_fraction: float = 0.25,
        bbox_reg_weights: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        if (num_classes is None) == (box_predictor is None):
            raise ValueError(f"{type(self).__name__}: pass either num_classes or box_predictor")
        width, anchors = (
            backbone.out_channels,
            rpn_anchor_generator or AnchorGenerator(SIZES, RATIOS),
        )
        rpn = RegionProposalNetwork(
            anchors,
            rpn_head or RPNHead(width, anchors.num_anchors_per_location()[0]),
            rpn_fg_iou_thresh,
            rpn_bg_iou_thresh,
            rpn_batch_size_per_image,
            rpn_positive_fraction,
            {"training": rpn_pre_nms_top_n_train, "testing": rpn_pre_nms_top_n_test},
            {"training": rpn_post_nms_top_n_train, "testing": rpn_post_nms_top_n_test},
            rpn_nms_thresh,
            rpn_score_thresh,
        )
        pool = box_roi_pool or pyramid_pool(7)
        heads = RoIHeads(
            pool,
            box_head or TwoMLPHead(width * pool.output_size[0] * pool.output_size[1], 1024),
            box_predictor or FastRCNNPredictor(1024, num_classes or 0),
            box_fg_iou_thresh,
            box_bg_iou_thresh,
            box_batch_size_per_image,
            box_positive_fraction,
            bbox_reg_weights,
            box_score_thresh,
            box_nms_thresh,
            box_detections_per_img,
        )
        transform = GeneralizedRCNNTransform(min_size, max_size, image_mean, image_std, **kwargs)
        super().__init__(backbone, rpn, heads, transform)


def first_recipe(
    kind: Any, weights: Any, progress: bool, classes: int = 91, /, **options: Any
) -> Any:
    recipe = Recipe(weights, progress, options)
    return recipe.finish(kind, recipe.resnet(), eps=0.0, num_classes=classes)


def second_recipe(kind: Any, weights: Any, progress: bool, /, **options: Any) -> Any:
    """Batch norm that learns, in the pyramid and the heads too (Li et al., 2021)."""
    recipe = Recipe(weights, progress, options, default_backbone=None)
    anchors = options.get("rpn_anchor_generator") or AnchorGenerator(SIZES, RATIOS)
    return recipe.finish(
        kind,
        recipe.resnet(freezes_norms=False, norm_layer=nn.BatchNorm2d),
        rpn_head=RPNHead(256, anchors.num_anchors_per_location()[0], conv_depth=2),
        box_head=FastRCNNConvFCHead((256, 7, 7), [256] * 4, [1024], nn.BatchNorm2d),
    )


def _on_mobilenet(weights: Any, progress: bool, **options: Any) -> Any:
    recipe = Recipe(weights, progress, options)
    body = mobilenet_v3_large(norm_layer=recipe.norm, **recipe.loading)
    backbone, anchors = (
        _mobilenet_extractor(body, True, recipe.trainable),
        AnchorGenerator([SIZES] * 3, RATIOS),
    )
    return recipe.finish(FasterRCNN, backbone, rpn_anchor_generator=anchors, rpn_score_thresh=0.05)


_small = partial(
    _on_mobilenet,
    min_size=320,
    max_size=640,
    rpn_pre_nms_top_n_test=150,
    rpn_post_nms_top_n_test=150,
)
fasterrcnn_resnet50_fpn, FasterRCNN_ResNet50_FPN_Weights = published(
    "FasterRCNN_ResNet50_FPN", partial(first_recipe, FasterRCNN), loads=True
)
fasterrcnn_resnet50_fpn_v2, FasterRCNN_ResNet50_FPN_V2_Weights = published(
    "FasterRCNN_ResNet50_FPN_V2", partial(second_recipe, FasterRCNN), loads=True
)
fasterrcnn_mobilenet_v3_large_fpn, FasterRCNN_MobileNet_V3_Large_FPN_Weights = published(
    "FasterRCNN_MobileNet_V3_Large_FPN", _on_mobilenet, loads=True
)
fasterrcnn_mobilenet_v3_large_320_fpn, FasterRCNN_MobileNet_V3_Large_320_FPN_Weights = published(
    "FasterRCNN_MobileNet_V3_Large_320_FPN", _small, loads=True
)
