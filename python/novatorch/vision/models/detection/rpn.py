"""The first stage of Faster R-CNN, which proposes boxes that may hold an object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import novatorch
from novatorch import Tensor, nn

from ...ops import clip_boxes_to_image
from ...ops.misc import Conv2dNormActivation, ReadsOlderKeys
from .._utils import initialize, normal
from . import _utils
from ._utils import Shapes, Target
from .anchor_utils import AnchorGenerator
from .transform import ImageList

__all__ = ["AnchorGenerator", "RPNHead", "RegionProposalNetwork", "concat_box_prediction_layers"]

Tensors = Sequence[Tensor]


class RPNHead(ReadsOlderKeys):
    """Gives each anchor of each map a logit and a code for its box."""

    _older_key = "conv", "conv.0.0"

    def __init__(self, in_channels: int, num_anchors: int, conv_depth: int = 1) -> None:
        super().__init__()
        convs = (
            Conv2dNormActivation(in_channels, in_channels, norm_layer=None)
            for _ in range(conv_depth)
        )
        self.conv = nn.Sequential(*convs)
        self.cls_logits = nn.Conv2d(in_channels, num_anchors, 1)
        self.bbox_pred = nn.Conv2d(in_channels, 4 * num_anchors, 1)
        initialize(self, normal(0.01))

    def forward(self, x: Tensors) -> tuple[list[Tensor], list[Tensor]]:
        hidden = [self.conv(features) for features in x]
        return [*map(self.cls_logits, hidden)], [*map(self.bbox_pred, hidden)]


def concat_box_prediction_layers(
    box_cls: Tensors, box_regression: Tensors
) -> tuple[Tensor, Tensor]:
    """A head's maps as two matrices, with a row for each anchor of each image."""
    classes = 4 * box_cls[0].shape[1] // box_regression[0].shape[1]
    logits, codes = _utils.by_anchor(box_cls, classes), _utils.by_anchor(box_regression, 4)
    return logits.flatten(0, 1), codes.flatten(0, 1)


class RegionProposalNetwork(nn.Module):
    """Gives each image's proposals, and in training two losses.

    The numbers to keep before and after NMS are dicts with the keys "training" and "testing".
    """

    def __init__(
        self,
        anchor_generator: nn.Module,
        head: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        pre_nms_top_n: Mapping[str, int],
        post_nms_top_n: Mapping[str, int],
        nms_thresh: float,
        score_thresh: float = 0.0,
    ) -> None:
        super().__init__()
        self.anchor_generator, self.head = anchor_generator, head
        self.box_coder = _utils.BoxCoder((1.0, 1.0, 1.0, 1.0))
        self.proposal_matcher = _utils.Matcher(fg_iou_thresh, bg_iou_thresh, True)
        sampling = batch_size_per_image, positive_fraction
        self.fg_bg_sampler = _utils.BalancedPositiveNegativeSampler(*sampling)
        self._pre_nms_top_n, self._post_nms_top_n = pre_nms_top_n, post_nms_top_n
        self.nms_thresh, self.score_thresh, self.min_size = nms_thresh, score_thresh, 1e-3

    def pre_nms_top_n(self) -> int:
        return self._pre_nms_top_n["training" if self.training else "testing"]

    def post_nms_top_n(self) -> int:
        return self._post_nms_top_n["training" if self.training else "testing"]

    def assign_targets_to_anchors(
        self, anchors: Tensors, targets: Sequence[Target]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each anchor's label, which is 1, 0 or -1 to ignore it, and its box."""
        labels, boxes = [], []
        for own, target in zip(anchors, targets, strict=True):
            matches = _utils.match(self.proposal_matcher, target["boxes"], own)
            labels.append((matches + 1).clamp(max=1).float())
            boxes.append(_utils.matched(target["boxes"], matches))
        return labels, boxes

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: Shapes,
        num_anchors_per_level: Sequence[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Of each image, the best boxes that are apart within their level, and their scores."""
        logits = _utils.widened(objectness.detach()).reshape(len(proposals), -1)
        best, levels, start = [], [], 0
        for level, part in enumerate(logits.split(list(num_anchors_per_level), 1)):
            best.append(start + part.topk(min(self.pre_nms_top_n(), part.shape[1])).indices)
            levels.append(novatorch.full_like(best[-1][0], level))
            start += part.shape[1]
        found, groups = [], novatorch.cat(levels)
        for image, places in enumerate(novatorch.cat(best, 1)):
            boxes = clip_boxes_to_image(proposals[image, places], image_shapes[image])
            scores = logits[image, places].sigmoid()
            eligible = _utils.at_least(boxes, self.min_size) & (scores >= self.score_thresh)
            limits = self.nms_thresh, self.post_nms_top_n()
            found.append(_utils.best_apart(boxes, scores, groups, eligible, *limits))
        return [each["boxes"] for each in found], [each["scores"] for each in found]

    def compute_loss(
        self,
        objectness: Tensor,
        pred_bbox_deltas: Tensor,
        labels: Tensors,
        regression_targets: Tensors,
    ) -> tuple[Tensor, Tensor]:
        """The losses of the logits and of the boxes, on a balanced sample of the anchors."""
        positive, negative = map(novatorch.cat, self.fg_bg_sampler(labels))
        sampled, objects = (positive | negative).nonzero()[:, 0], positive.nonzero()[:, 0]
        logits, truth = objectness.flatten()[sampled], novatorch.cat(labels)[sampled]
        codes = pred_bbox_deltas[objects], novatorch.cat(regression_targets)[objects]
        distance = nn.functional.smooth_l1_loss(*codes, reduction="sum", beta=1 / 9)
        missed = nn.functional.binary_cross_entropy_with_logits(logits, truth.to(logits.dtype))
        return missed, distance / len(sampled)

    def forward(
        self,
        images: ImageList,
        features: Mapping[str, Tensor],
        targets: Sequence[Target] | None = None,
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        maps = list(features.values())
        anchors, outputs = self.anchor_generator(images, maps), self.head(maps)
        logits, codes = concat_box_prediction_layers(*outputs)
        boxes = self.box_coder.decode(codes.detach(), anchors).view(len(anchors), -1, 4)
        counts = [level[0].numel() for level in outputs[0]]
        proposals = self.filter_proposals(boxes, logits, images.image_sizes, counts)[0]
        if not self.training:
            return proposals, {}
        if targets is None:
            raise ValueError("RegionProposalNetwork needs targets in training")
        labels, truth = self.assign_targets_to_anchors(anchors, targets)
        losses = self.compute_loss(logits, codes, labels, self.box_coder.encode(truth, anchors))
        return proposals, {"loss_objectness": losses[0], "loss_rpn_box_reg": losses[1]}
