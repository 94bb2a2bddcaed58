"""What detectors share: how boxes are coded, matched to their targets, sampled and selected."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...ops import FrozenBatchNorm2d, batched_nms, box_convert, box_iou

Target = dict[str, Tensor]  # of one image: "boxes", "labels" and so on
Shapes = Sequence[Sequence[int]]  # each image's height and width


def widened(x: Tensor) -> Tensor:
    """Coordinates need float32: bfloat16 has only every fourth pixel of an image of 800."""
    return x.to(novatorch.promote_types(x.dtype, novatorch.float32))


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    both = box_convert(widened(boxes), "xyxy", "cxcywh")
    return both[..., :2], both[..., 2:]


def by_anchor(maps: Sequence[Tensor], columns: int) -> Tensor:
    """[batch, anchors, columns], from each level's [batch, anchors a place * columns, h, w]."""
    return novatorch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, columns) for x in maps], 1)


class BoxCoder:
    """Codes a box as its shift from another and the logarithm of its growth, times `weights`."""

    def __init__(
        self, weights: Sequence[float], bbox_xform_clip: float = math.log(1000 / 16)
    ) -> None:
        self.weights, self.bbox_xform_clip = weights, bbox_xform_clip

    def encode_single(self, reference_boxes: Tensor, proposals: Tensor) -> Tensor:
        """The codes that take the proposals to the reference boxes."""
        (centres, sizes), (origins, units) = map(centres_and_sizes, (reference_boxes, proposals))
        codes = novatorch.cat([(centres - origins) / units, (sizes / units).log()], -1)
        return codes * codes.new_tensor(self.weights)

    def encode(
        self, reference_boxes: Sequence[Tensor], proposals: Sequence[Tensor]
    ) -> list[Tensor]:
        """The same for each image."""
        return [self.encode_single(*pair) for pair in zip(reference_boxes, proposals, strict=True)]

    def decode_single(self, rel_codes: Tensor, boxes: Tensor) -> Tensor:
        """Boxes [count, 4 * classes], from codes of that shape and boxes [count, 4]."""
        codes = widened(rel_codes).unflatten(1, (rel_codes.shape[1] // 4, 4))
        codes, (origins, units) = (
            codes / codes.new_tensor(self.weights),
            centres_and_sizes(boxes[:, None]),
        )
        centres = origins + codes[..., :2] * units
        reach = codes[..., 2:].clamp(max=self.bbox_xform_clip).exp() * units / 2
        return novatorch.cat([centres - reach, centres + reach], -1).flatten(1)

    def decode(self, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """[count, classes, 4], for the boxes of all images."""
        decoded = self.decode_single(rel_codes.flatten(0, -2), novatorch.cat(boxes))
        return decoded.unflatten(1, (decoded.shape[1] // 4, 4))


class Matcher:
    """Gives each column of [targets, predictions] its best row, or a negative mark if that is poor.

    With `allow_low_quality_matches`, the best columns of each row are never marked.
    """

    BELOW_LOW_THRESHOLD, BETWEEN_THRESHOLDS = -1, -2

    def __init__(
        self, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool = False
    ) -> None:
        if low_threshold > high_threshold:
            raise ValueError(f"Matcher: got a low threshold {low_threshold} above {high_threshold}")
        self.high_threshold, self.low_threshold = high_threshold, low_threshold
        self.allow_low_quality_matches = allow_low_quality_matches

    def __call__(self, match_quality_matrix: Tensor) -> Tensor:
        quality, rows = match_quality_matrix.max(0)
        good = quality >= self.high_threshold
        if self.allow_low_quality_matches:
            good |= (match_quality_matrix == match_quality_matrix.amax(1, keepdim=True)).any(0)
        return rows.where(good, self.BELOW_LOW_THRESHOLD - (quality >= self.low_threshold).long())


class SSDMatcher(Matcher):
    """Each row also takes its best column, whatever row suits that best."""

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold, threshold)

    def __call__(self, match_quality_matrix: Tensor) -> Tensor:
        matches, best = super().__call__(match_quality_matrix), match_quality_matrix.argmax(1)
        rows = novatorch.arange(len(best), device=best.device)
        return matches.scatter_reduce(0, best, rows, "amax", include_self=False)


def match(matcher: Matcher, boxes: Tensor, anchors: Tensor) -> Tensor:
    """For each anchor a row of `boxes`, or a mark. An image may have no boxes."""
    if len(boxes) == 0:
        return anchors.new_full((len(anchors),), Matcher.BELOW_LOW_THRESHOLD, dtype=novatorch.int64)
    return matcher(box_iou(boxes, anchors))


def matched(values: Tensor, matches: Tensor) -> Tensor:
    """The row of each match. A mark gets any row, or zeros if there is none."""
    if len(values) == 0:
        return values.new_zeros((len(matches), *values.shape[1:]))
    return values[matches.clamp(min=0)]


def matched_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """The label of each match, 0 for the background, and -1 for what training should ignore."""
    return matched(labels, matches).where(matches >= 0, matches + 1)


class BalancedPositiveNegativeSampler:
    """Draws up to a share of positives from each image's labels, and fills up with zeros."""

    def __init__(self, batch_size_per_image: int, positive_fraction: float) -> None:
        self.batch_size_per_image, self.positive_fraction = batch_size_per_image, positive_fraction

    @staticmethod
    def _some(eligible: Tensor, most: int) -> tuple[Tensor, int]:
        places = eligible.nonzero()[:, 0]
        chosen = places[novatorch.randperm(len(places), device=places.device)[:most]]
        return novatorch.zeros_like(eligible).index_fill_(0, chosen, True), len(chosen)

    def __call__(self, matched_idxs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Masks of the chosen positives, and of the chosen negatives."""
        positives, negatives, size = [], [], self.batch_size_per_image
        for labels in matched_idxs:
            chosen, count = self._some(labels >= 1, int(size * self.positive_fraction))
            positives.append(chosen)
            negatives.append(self._some(labels == 0, size - count)[0])
        return positives, negatives


def best_apart(
    boxes: Tensor, scores: Tensor, labels: Tensor, eligible: Tensor, overlap: float, most: int
) -> Target:
    """The best eligible boxes that do not overlap a better one of their label. It flattens all."""
    places = eligible.flatten().nonzero()[:, 0]
    boxes, scores = boxes.flatten(0, -2)[places], scores.flatten()[places]
    labels = labels.expand(eligible.shape).flatten()[places]
    kept = batched_nms(boxes, scores, labels, overlap)[:most]
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def at_least(boxes: Tensor, side: float) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2] >= side).all(-1)


def overwrite_eps(model: nn.Module, eps: float) -> None:
    """Sets the epsilon of each frozen batch norm."""
    for module in model.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.eps = eps


def as_levels(features: Any) -> dict[str, Tensor]:
    """A backbone may give one map, or several by name."""
    return {"0": features} if isinstance(features, Tensor) else features


def retrieve_out_channels(model: nn.Module, size: Sequence[int]) -> list[int]:
    """The channels of each map that a backbone makes of an image of (width, height)."""
    modes, weight = (
        {module: module.training for module in model.modules()},
        next(model.parameters()),
    )
    with novatorch.no_grad():
        features = as_levels(model.eval()(weight.new_zeros((1, 3, size[1], size[0]))))
    for module, training in modes.items():
        module.training = training
    return [x.shape[1] for x in features.values()]
