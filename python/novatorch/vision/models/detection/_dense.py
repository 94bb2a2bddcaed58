"""What the detectors of one stage share, which predict a class and a box for every anchor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...ops import clip_boxes_to_image, sigmoid_focal_loss
from .._utils import initialize, normal
from . import _utils
from ._utils import Target
from .transform import Detector, ImageList

Outputs = dict[str, Tensor]  # of a head, each [batch, anchors, ...]


class Classifying(nn.Module):
    """A tower `conv` and then `cls_logits`, which all levels share."""

    def __init__(
        self, tower: nn.Module, width: int, anchors: int, classes: int, prior: float
    ) -> None:
        super().__init__()
        self.conv, self.num_anchors, self.num_classes = tower, anchors, classes
        self.cls_logits: Any = nn.Conv2d(width, anchors * classes, 3, padding=1)
        initialize(self, normal(0.01))
        nn.init.constant_(self.cls_logits.bias, math.log(prior / (1 - prior)))

    def forward(self, x: Sequence[Tensor]) -> Tensor:
        return _utils.by_anchor(
            [self.cls_logits(self.conv(level)) for level in x], self.num_classes
        )


def focal_loss(logits: Tensor, labels: Tensor, matches: Tensor) -> Tensor:
    """The sum over one image's anchors, without those that the matcher says to ignore."""
    logits, classes = _utils.widened(logits), _utils.matched(labels, matches)[:, None]
    truth = novatorch.zeros_like(logits).scatter_(
        1, classes, (matches >= 0)[:, None].to(logits.dtype)
    )
    losses = sigmoid_focal_loss(logits, truth).sum(1)
    return losses.where(matches != _utils.Matcher.BETWEEN_THRESHOLDS, 0).sum()


class DenseDetector(Detector):
    """It has a `backbone`, an `anchor_generator`, a `head`, a `transform` and a `box_coder`."""

    def __init__(
        self, score_thresh: float, nms_thresh: float, detections_per_img: int, topk_candidates: int
    ) -> None:
        super().__init__()
        self.score_thresh, self.nms_thresh = score_thresh, nms_thresh
        self.detections_per_img, self.topk_candidates = detections_per_img, topk_candidates

    def _match(self, boxes: Tensor, anchors: Tensor, counts: list[int]) -> Tensor:
        return _utils.match(self.proposal_matcher, boxes, anchors)

    def _losses(self, targets: Any, outputs: Outputs, anchors: Any, matches: Any) -> Any:
        return self.head.compute_loss(targets, outputs, anchors, matches)

    def _scores(self, outputs: Outputs) -> Tensor:
        return outputs["cls_logits"].sigmoid()

    def _candidates(self, outputs: Outputs, counts: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The scores, anchors and labels of one image's best predictions on each level."""
        scores, best, start = self._scores(outputs), [], 0
        for level in scores.split(counts):
            likely = (level.flatten() > self.score_thresh).nonzero()[:, 0]
            top = level.flatten()[likely].topk(min(self.topk_candidates, len(likely))).indices
            best.append(start + likely[top])
            start += level.numel()
        places = novatorch.cat(best)
        return scores.flatten()[places], places // scores.shape[1], places % scores.shape[1]

    def _detect(self, images: ImageList, features: dict[str, Tensor], targets: Any) -> Any:
        maps = list(features.values())
        outputs, anchors = self.head(maps), self.anchor_generator(images, maps)
        each = zip(maps, self.anchor_generator.num_anchors_per_location(), strict=True)
        counts = [math.prod(level.shape[2:]) * number for level, number in each]
        if self.training:
            pairs = zip(targets, anchors, strict=True)
            matches = [self._match(target["boxes"], own, counts) for target, own in pairs]
            return self._losses(targets, outputs, anchors, matches)
        found: list[Target] = []
        for image, shape in enumerate(images.image_sizes):
            own = {name: _utils.widened(values[image]) for name, values in outputs.items()}
            scores, places, labels = self._candidates(own, counts)
            boxes = self.box_coder.decode_single(
                own["bbox_regression"][places], anchors[image][places]
            )
            limits = scores > self.score_thresh, self.nms_thresh, self.detections_per_img
            found.append(
                _utils.best_apart(clip_boxes_to_image(boxes, shape), scores, labels, *limits)
            )
        return found
