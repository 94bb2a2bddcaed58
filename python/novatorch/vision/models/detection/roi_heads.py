"""The second stage of Faster R-CNN, which tells what is in each proposal, and where."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...ops import clip_boxes_to_image, roi_align
from . import _utils
from ._utils import Shapes, Target
from .rpn import Tensors
from .transform import paste_masks_in_image as paste_masks_in_image


def _own_class(values: Tensor, labels: Tensor) -> Tensor:
    """From [count, classes, ...], each row's entry for its label."""
    return values[novatorch.arange(len(labels), device=labels.device), labels]


def fastrcnn_loss(
    class_logits: Tensor, box_regression: Tensor, labels: Tensors, regression_targets: Tensors
) -> tuple[Tensor, Tensor]:
    """The losses of the classes, and of the boxes that hold an object."""
    truth = novatorch.cat(labels)
    objects = (truth > 0).nonzero()[:, 0]
    codes = box_regression.unflatten(1, (-1, 4))[objects, truth[objects]]
    wanted = novatorch.cat(regression_targets)[objects]
    distance = nn.functional.smooth_l1_loss(codes, wanted, reduction="sum", beta=1 / 9)
    return nn.functional.cross_entropy(class_logits, truth), distance / len(truth)


def maskrcnn_loss(
    mask_logits: Tensor,
    proposals: Tensors,
    gt_masks: Tensors,
    gt_labels: Tensors,
    mask_matched_idxs: Tensors,
) -> Tensor:
    """Compares each proposal's mask of its true class with the true mask within its box."""
    if len(mask_logits) == 0:
        return mask_logits.sum()
    wanted, labels = [], []
    for boxes, masks, own, rows in zip(
        proposals, gt_masks, gt_labels, mask_matched_idxs, strict=True
    ):
        regions = novatorch.cat([rows[:, None].to(boxes.dtype), boxes], 1)
        wanted.append(roi_align(masks[:, None].to(boxes.dtype), regions, mask_logits.shape[-2:]))
        labels.append(own[rows])
    logits = _utils.widened(_own_class(mask_logits, novatorch.cat(labels)))
    return nn.functional.binary_cross_entropy_with_logits(logits, novatorch.cat(wanted)[:, 0])


def keypointrcnn_loss(
    keypoint_logits: Tensor,
    proposals: Tensors,
    gt_keypoints: Tensors,
    keypoint_matched_idxs: Tensors,
) -> Tensor:
    """Cross-entropy over the cells of a heat map, for each visible point within its proposal."""
    pairs = zip(gt_keypoints, keypoint_matched_idxs, strict=True)
    points, boxes = (
        novatorch.cat([own[rows] for own, rows in pairs]),
        novatorch.cat(proposals)[:, None],
    )
    side, low, high = keypoint_logits.shape[-1], boxes[..., :2], boxes[..., 2:]
    cells = ((points[..., :2] - low) * (side / (high - low))).floor().long()
    cells = cells.where(points[..., :2] != high, side - 1)
    valid = ((cells >= 0) & (cells < side)).all(-1) & (points[..., 2] > 0)
    logits, truth = keypoint_logits.flatten(2)[valid], (cells[..., 1] * side + cells[..., 0])[valid]
    return nn.functional.cross_entropy(logits, truth) if len(truth) else logits.sum()


def heatmaps_to_keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    """Points [count, points, 3] and their scores: the peaks, once a map has its box's size."""
    sizes = (rois[:, 2:] - rois[:, :2]).clamp(min=1)
    scores = rois.new_empty(maps.shape[:2])
    peaks = novatorch.empty_like(scores, dtype=novatorch.int64)
    for i, (width, height) in enumerate(sizes.tolist()):  # each has a size of its own
        size = math.ceil(height), math.ceil(width)
        resized = nn.functional.interpolate(_utils.widened(maps[i, None]), size, mode="bicubic")
        scores[i], peaks[i] = resized[0].flatten(1).max(1)
    widths = sizes[:, :1].ceil().long()
    cells = novatorch.stack([peaks % widths, peaks // widths], -1)
    points = rois[:, None, :2] + (cells + 0.5) * (sizes / sizes.ceil())[:, None]
    return nn.functional.pad(points, [0, 1], value=1), scores


class RoIHeads(nn.Module):
    """Each of boxes, masks and key points has a pool, a head and a predictor."""

    def __init__(
        self,
        box_roi_pool: nn.Module,
        box_head: nn.Module,
        box_predictor: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        bbox_reg_weights: Sequence[float] | None,
        score_thresh: float,
        nms_thresh: float,
        detections_per_img: int,
        mask_roi_pool: nn.Module | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        keypoint_roi_pool: nn.Module | None = None,
        keypoint_head: nn.Module | None = None,
        keypoint_predictor: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.proposal_matcher = _utils.Matcher(fg_iou_thresh, bg_iou_thresh)
        sampling = batch_size_per_image, positive_fraction
        self.fg_bg_sampler = _utils.BalancedPositiveNegativeSampler(*sampling)
        self.box_coder = _utils.BoxCoder(bbox_reg_weights or (10.0, 10.0, 5.0, 5.0))
        self.box_roi_pool, self.box_head, self.box_predictor = box_roi_pool, box_head, box_predictor
        self.score_thresh, self.nms_thresh = score_thresh, nms_thresh
        self.detections_per_img = detections_per_img
        self.mask_roi_pool, self.mask_head = mask_roi_pool, mask_head
        self.mask_predictor, self.keypoint_roi_pool = mask_predictor, keypoint_roi_pool
        self.keypoint_head, self.keypoint_predictor = keypoint_head, keypoint_predictor

    def _branch(self, kind: str) -> list[Any]:
        return [getattr(self, f"{kind}_{part}") for part in ("roi_pool", "head", "predictor")]

    def _predict(self, kind: str, features: Any, boxes: Tensors, image_shapes: Shapes) -> Any:
        pool, head, predictor = self._branch(kind)
        return predictor(head(pool(features, boxes, image_shapes)))

    def has_mask(self) -> bool:
        return None not in self._branch("mask")

    def has_keypoint(self) -> bool:
        return None not in self._branch("keypoint")

    def select_training_samples(self, proposals: Tensors, targets: Sequence[Target]) -> Any:
        """For a sample of the proposals and true boxes: those, their matches, labels and codes."""
        needed = {
            "boxes",
            "labels",
            *["masks"] * self.has_mask(),
            *["keypoints"] * self.has_keypoint(),
        }
        samples = []
        for proposed, target in zip(proposals, targets, strict=True):
            if not needed <= set(target) or target["labels"].dtype != novatorch.int64:
                raise ValueError(f"each target needs {sorted(needed)}, with labels of int64")
            truth = target["boxes"].to(proposed.dtype)
            boxes = novatorch.cat([proposed, truth])
            matches = _utils.match(self.proposal_matcher, truth, boxes)
            labels = _utils.matched_labels(target["labels"], matches)
            (positive,), (negative,) = self.fg_bg_sampler([labels])
            chosen = (positive | negative).nonzero()[:, 0]
            boxes, rows = boxes[chosen], matches[chosen].clamp(min=0)
            codes = self.box_coder.encode_single(_utils.matched(truth, rows), boxes)
            samples.append((boxes, rows, labels[chosen], codes))
        return tuple(map(list, zip(*samples, strict=True)))

    def postprocess_detections(
        self, class_logits: Tensor, box_regression: Tensor, proposals: Tensors, image_shapes: Shapes
    ) -> Any:
        """Three lists: each image's boxes, scores and labels. Class 0 is the background."""
        counts, found = [len(boxes) for boxes in proposals], []
        all_boxes = self.box_coder.decode(box_regression, proposals)[:, 1:].split(counts)
        all_scores = _utils.widened(class_logits).softmax(-1)[:, 1:].split(counts)
        labels = novatorch.arange(1, class_logits.shape[1], device=class_logits.device)
        for boxes, scores, shape in zip(all_boxes, all_scores, image_shapes, strict=True):
            boxes = clip_boxes_to_image(boxes, shape)
            eligible = (scores > self.score_thresh) & _utils.at_least(boxes, 1e-2)
            limits = self.nms_thresh, self.detections_per_img
            found.append(_utils.best_apart(boxes, scores, labels, eligible, *limits))
        return tuple([each[key] for each in found] for key in ("boxes", "scores", "labels"))

    def _losses(self, features: Any, proposals: Tensors, shapes: Shapes, targets: Any) -> Target:
        boxes, matches, labels, codes = self.select_training_samples(proposals, targets)
        logits, predicted = self._predict("box", features, boxes, shapes)
        first, second = fastrcnn_loss(logits, predicted, labels, codes)
        losses = {"loss_classifier": first, "loss_box_reg": second}
        if not (self.has_mask() or self.has_keypoint()):
            return losses
        objects = [(own > 0).nonzero()[:, 0] for own in labels]
        boxes = [own[rows] for own, rows in zip(boxes, objects, strict=True)]
        matches = [own[rows] for own, rows in zip(matches, objects, strict=True)]
        if self.has_mask():
            masks, classes = ([target[key] for target in targets] for key in ("masks", "labels"))
            logits = self._predict("mask", features, boxes, shapes)
            losses["loss_mask"] = maskrcnn_loss(logits, boxes, masks, classes, matches)
        if self.has_keypoint():
            logits = self._predict("keypoint", features, boxes, shapes)
            points = [target["keypoints"] for target in targets]
            losses["loss_keypoint"] = keypointrcnn_loss(logits, boxes, points, matches)
        return losses

    def _detections(self, features: Any, proposals: Tensors, shapes: Shapes) -> list[Target]:
        logits, codes = self._predict("box", features, proposals, shapes)
        boxes, scores, labels = self.postprocess_detections(logits, codes, proposals, shapes)
        results, counts = {"boxes": boxes, "labels": labels, "scores": scores}, [*map(len, boxes)]
        if self.has_mask():
            masks = _own_class(
                self._predict("mask", features, boxes, shapes), novatorch.cat(labels)
            )
            results["masks"] = masks.sigmoid()[:, None].split(counts)
        if self.has_keypoint():
            maps = self._predict("keypoint", features, boxes, shapes)
            points, peaks = heatmaps_to_keypoints(maps, novatorch.cat(boxes))
            results |= {"keypoints": points.split(counts), "keypoints_scores": peaks.split(counts)}
        return [{key: values[i] for key, values in results.items()} for i in range(len(counts))]

    def forward(
        self,
        features: Mapping[str, Tensor],
        proposals: Tensors,
        image_shapes: Shapes,
        targets: Sequence[Target] | None = None,
    ) -> tuple[list[Target], dict[str, Tensor]]:
        """The detections and the losses, of which one is empty."""
        if self.training:
            return [], self._losses(features, proposals, image_shapes, targets)
        return self._detections(features, proposals, image_shapes), {}
