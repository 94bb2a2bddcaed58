"""FCOS (Tian et al., 2019), which predicts at each place how far away a box's sides are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...ops import box_area, generalized_box_iou_loss
from ...ops.misc import Layer
from .._api import published
from .._utils import initialize, normal
from . import _utils
from ._dense import Classifying, DenseDetector, Outputs, focal_loss
from ._utils import Target, centres_and_sizes
from .anchor_utils import AnchorGenerator
from .retinanet import first_recipe
from .rpn import Tensors
from .transform import GeneralizedRCNNTransform


def _distances(points: Tensor, boxes: Tensor) -> Tensor:
    """To the left, top, right and bottom. All are positive for a point within its box."""
    return novatorch.cat([points - boxes[..., :2], boxes[..., 2:] - points], -1)


class _SideCoder:
    """A code is those distances from an anchor's centre, in units of its size."""

    @staticmethod
    def decode_single(codes: Tensor, anchors: Tensor) -> Tensor:
        centres, sizes = centres_and_sizes(anchors)
        return novatorch.cat([centres - codes[:, :2] * sizes, centres + codes[:, 2:] * sizes], 1)


def _tower(width: int, depth: int, norm_layer: Layer | None) -> nn.Sequential:
    tower, norm = nn.Sequential(), norm_layer or partial(nn.GroupNorm, 32)
    for _ in range(depth):
        tower += [nn.Conv2d(width, width, 3, padding=1), norm(width), nn.ReLU()]
    return tower


class FCOSClassificationHead(Classifying):
    """Gives each place a logit for each class, which starts at `prior_probability`."""

    def __init__(
        self,
        in_channels: int,
        num_anchors: int,
        num_classes: int,
        num_convs: int = 4,
        prior_probability: float = 0.01,
        norm_layer: Layer | None = None,
    ) -> None:
        tower = _tower(in_channels, num_convs, norm_layer)
        super().__init__(tower, in_channels, num_anchors, num_classes, prior_probability)


class FCOSRegressionHead(nn.Module):
    """Gives each place a code for its box, and a logit of how central it is in that box."""

    def __init__(
        self,
        in_channels: int,
        num_anchors: int,
        num_convs: int = 4,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self.conv = _tower(in_channels, num_convs, norm_layer)
        self.bbox_reg = nn.Conv2d(in_channels, 4 * num_anchors, 3, padding=1)
        self.bbox_ctrness = nn.Conv2d(in_channels, num_anchors, 3, padding=1)
        initialize(self, normal(0.01))

    def forward(self, x: Tensors) -> tuple[Tensor, Tensor]:
        hidden = [self.conv(level) for level in x]
        codes = _utils.by_anchor([*map(self.bbox_reg, hidden)], 4).relu()
        return codes, _utils.by_anchor([*map(self.bbox_ctrness, hidden)], 1)


class FCOSHead(nn.Module):
    """A `classification_head` and a `regression_head`."""

    def __init__(
        self, in_channels: int, num_anchors: int, num_classes: int, num_convs: int = 4
    ) -> None:
        super().__init__()
        sizes = in_channels, num_anchors
        self.classification_head = FCOSClassificationHead(*sizes, num_classes, num_convs)
        self.regression_head = FCOSRegressionHead(*sizes, num_convs)

    def compute_loss(
        self,
        targets: Sequence[Target],
        head_outputs: Outputs,
        anchors: Tensors,
        matched_idxs: Tensors,
    ) -> dict[str, Tensor]:
        images = list(zip(head_outputs["cls_logits"], targets, matched_idxs, strict=True))
        classes = [focal_loss(logits, target["labels"], rows) for logits, target, rows in images]
        objects = (novatorch.cat(matched_idxs) >= 0).nonzero()[:, 0]
        truth = novatorch.cat([_utils.matched(target["boxes"], rows) for _, target, rows in images])
        truth, own = truth[objects], novatorch.cat(anchors)[objects]
        codes, logits = (
            _utils.widened(head_outputs[name].flatten(0, 1)[objects])
            for name in ("bbox_regression", "bbox_ctrness")
        )
        sides = _distances(centres_and_sizes(own)[0], truth).view(len(objects), 2, 2)
        centrality = (sides.amin(1) / sides.amax(1)).prod(1).sqrt()
        totals = {
            "classification": novatorch.stack(classes),
            "bbox_regression": generalized_box_iou_loss(
                _SideCoder.decode_single(codes, own), truth
            ),
            "bbox_ctrness": nn.functional.binary_cross_entropy_with_logits(
                logits[:, 0], centrality, reduction="none"
            ),
        }
        return {name: losses.sum() / max(len(objects), 1) for name, losses in totals.items()}

    def forward(self, x: Tensors) -> Outputs:
        logits, (codes, centrality) = self.classification_head(x), self.regression_head(x)
        return {"cls_logits": logits, "bbox_regression": codes, "bbox_ctrness": centrality}


class FCOS(DenseDetector):
    """Each place has one anchor, as large as its map's stride. See RetinaNet for the rest."""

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
        center_sampling_radius: float = 1.5,
        score_thresh: float = 0.2,
        nms_thresh: float = 0.6,
        detections_per_img: int = 100,
        topk_candidates: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(score_thresh, nms_thresh, detections_per_img, topk_candidates)
        self.backbone = backbone
        self.anchor_generator = anchor_generator or AnchorGenerator((8, 16, 32, 64, 128), (1.0,))
        if set(self.anchor_generator.num_anchors_per_location()) != {1}:
            raise ValueError("FCOS: pass an anchor_generator with one size and one ratio a map")
        self.head = head or FCOSHead(backbone.out_channels, 1, num_classes)
        self.box_coder, self.center_sampling_radius = _SideCoder(), center_sampling_radius
        self.transform = GeneralizedRCNNTransform(
            min_size, max_size, image_mean, image_std, **kwargs
        )

    def _match(self, boxes: Tensor, anchors: Tensor, counts: list[int]) -> Tensor:
        """The smallest box that has the place near its centre, and a size for the place's level."""
        if len(boxes) == 0:
            return anchors.new_full((len(anchors),), -1, dtype=novatorch.int64)
        points, sizes = centres_and_sizes(anchors[:, None])
        stride, sides = sizes[..., 0], _distances(points, boxes)
        least, most = 4 * stride, 8 * stride
        least[: counts[0]], most[-counts[-1] :] = 0, math.inf
        near = (points - centres_and_sizes(boxes)[0]).abs().amax(
            -1
        ) < self.center_sampling_radius * stride
        fits = near & (sides.amin(-1) > 0) & (sides.amax(-1) > least) & (sides.amax(-1) < most)
        return box_area(boxes).where(fits, math.inf).argmin(1).where(fits.any(1), -1)

    def _scores(self, outputs: Outputs) -> Tensor:
        return (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()


fcos_resnet50_fpn, FCOS_ResNet50_FPN_Weights = published(
    "FCOS_ResNet50_FPN", partial(first_recipe, FCOS, None), loads=True
)
