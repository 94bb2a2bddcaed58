"""RetinaNet (Lin et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ... import ops
from ...ops.feature_pyramid_network import LastLevelP6P7
from ...ops.misc import Layer, ReadsOlderKeys
from .._api import published
from .._utils import initialize, normal
from . import _utils
from ._dense import Classifying, DenseDetector, Outputs, focal_loss
from ._utils import Target
from .anchor_utils import AnchorGenerator
from .backbone_utils import Recipe
from .faster_rcnn import RATIOS, SIZES
from .rpn import Tensors
from .transform import GeneralizedRCNNTransform

_BOX_LOSSES = {
    "l1": nn.functional.l1_loss,
    "smooth_l1": nn.functional.smooth_l1_loss,
    "giou": ops.generalized_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "ciou": ops.complete_box_iou_loss,
}


def _tower(width: int, norm_layer: Layer | None) -> nn.Sequential:
    return nn.Sequential(
        *(ops.Conv2dNormActivation(width, width, norm_layer=norm_layer) for _ in range(4))
    )


def _for_each_object(total: Tensor, matches: Tensor) -> Tensor:
    return total / (matches >= 0).sum().clamp(min=1)


class _HasTower(ReadsOlderKeys):
    _older_key = r"conv\.(\d)", lambda match: f"conv.{int(match[1]) // 2}.0"


class RetinaNetClassificationHead(_HasTower, Classifying):
    """Gives each anchor a logit for each class, which starts at `prior_probability`."""

    def __init__(
        self,
        in_channels: int,
        num_anchors: int,
        num_classes: int,
        prior_probability: float = 0.01,
        norm_layer: Layer | None = None,
    ) -> None:
        tower = _tower(in_channels, norm_layer)
        super().__init__(tower, in_channels, num_anchors, num_classes, prior_probability)

    def compute_loss(
        self, targets: Sequence[Target], head_outputs: Outputs, matched_idxs: Tensors
    ) -> Tensor:
        losses = [
            _for_each_object(focal_loss(logits, target["labels"], matches), matches)
            for logits, target, matches in zip(
                head_outputs["cls_logits"], targets, matched_idxs, strict=True
            )
        ]
        return novatorch.stack(losses).mean()


class RetinaNetRegressionHead(_HasTower):
    """Gives each anchor a code for its box."""

    def __init__(self, in_channels: int, num_anchors: int, norm_layer: Layer | None = None) -> None:
        super().__init__()
        self.conv = _tower(in_channels, norm_layer)
        self.bbox_reg = nn.Conv2d(in_channels, 4 * num_anchors, 3, padding=1)
        self.box_coder, self._loss_type = _utils.BoxCoder((1.0, 1.0, 1.0, 1.0)), "l1"
        initialize(self, normal(0.01))

    def compute_loss(
        self,
        targets: Sequence[Target],
        head_outputs: Outputs,
        anchors: Tensors,
        matched_idxs: Tensors,
    ) -> Tensor:
        losses = []
        loss: Any = _BOX_LOSSES[self._loss_type]
        for image, matches in enumerate(matched_idxs):
            objects = (matches >= 0).nonzero()[:, 0]
            codes = _utils.widened(head_outputs["bbox_regression"][image, objects])
            truth, own = targets[image]["boxes"][matches[objects]], anchors[image][objects]
            if self._loss_type.endswith("iou"):
                total = loss(self.box_coder.decode_single(codes, own), truth, reduction="sum")
            else:
                total = loss(codes, self.box_coder.encode_single(truth, own), reduction="sum")
            losses.append(_for_each_object(total, matches))
        return novatorch.stack(losses).mean()

    def forward(self, x: Tensors) -> Tensor:
        return _utils.by_anchor([self.bbox_reg(self.conv(level)) for level in x], 4)


class RetinaNetHead(nn.Module):
    """A `classification_head` and a `regression_head`."""

    def __init__(
        self, in_channels: int, num_anchors: int, num_classes: int, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        sizes = in_channels, num_anchors
        self.classification_head = RetinaNetClassificationHead(
            *sizes, num_classes, 0.01, norm_layer
        )
        self.regression_head = RetinaNetRegressionHead(*sizes, norm_layer)

    def compute_loss(
        self,
        targets: Sequence[Target],
        head_outputs: Outputs,
        anchors: Tensors,
        matched_idxs: Tensors,
    ) -> dict[str, Tensor]:
        classes = self.classification_head.compute_loss(targets, head_outputs, matched_idxs)
        boxes = self.regression_head.compute_loss(targets, head_outputs, anchors, matched_idxs)
        return {"classification": classes, "bbox_regression": boxes}

    def forward(self, x: Tensors) -> Outputs:
        return {
            "cls_logits": self.classification_head(x),
            "bbox_regression": self.regression_head(x),
        }


def _default_anchorgen() -> AnchorGenerator:
    return AnchorGenerator([[int(size * 2 ** (i / 3)) for i in range(3)] for size in SIZES], RATIOS)


class RetinaNet(DenseDetector):
    """The backbone has `out_channels`. Further keywords go to `GeneralizedRCNNTransform`."""

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int,
        min_size: int | Sequence[int] = 800,
        max_size: int = 1333,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        anchor_generator: Any = None,
        head: nn.Module | None = None,
        proposal_matcher: _utils.Matcher | None = None,
        score_thresh: float = 0.05,
        nms_thresh: float = 0.5,
        detections_per_img: int = 300,
        fg_iou_thresh: float = 0.5,
        bg_iou_thresh: float = 0.4,
        topk_candidates: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(score_thresh, nms_thresh, detections_per_img, topk_candidates)
        self.backbone, self.anchor_generator = backbone, anchor_generator or _default_anchorgen()
        anchors = self.anchor_generator.num_anchors_per_location()[0]
        self.head = head or RetinaNetHead(backbone.out_channels, anchors, num_classes)
        self.proposal_matcher = proposal_matcher or _utils.Matcher(
            fg_iou_thresh, bg_iou_thresh, True
        )
        self.box_coder = _utils.BoxCoder((1.0, 1.0, 1.0, 1.0))
        self.transform = GeneralizedRCNNTransform(
            min_size, max_size, image_mean, image_std, **kwargs
        )


def first_recipe(
    kind: Any, eps: float | None, weights: Any, progress: bool, /, **options: Any
) -> Any:
    recipe = Recipe(weights, progress, options)
    backbone = recipe.resnet(returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256))
    return recipe.finish(kind, backbone, eps)


def _second(weights: Any, progress: bool, **options: Any) -> Any:
    recipe = Recipe(weights, progress, options, default_backbone=None)
    backbone = recipe.resnet(
        False, returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(2048, 256)
    )
    anchors = (options.get("anchor_generator") or _default_anchorgen()).num_anchors_per_location()
    head = RetinaNetHead(256, anchors[0], recipe.classes(), partial(nn.GroupNorm, 32))
    head.regression_head._loss_type = "giou"
    return recipe.finish(RetinaNet, backbone, head=head)


retinanet_resnet50_fpn, RetinaNet_ResNet50_FPN_Weights = published(
    "RetinaNet_ResNet50_FPN", partial(first_recipe, RetinaNet, 0.0), loads=True
)
retinanet_resnet50_fpn_v2, RetinaNet_ResNet50_FPN_V2_Weights = published(
    "RetinaNet_ResNet50_FPN_V2", _second, loads=True
)
