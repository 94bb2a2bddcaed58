"""Boxes (left, top, right, bottom): their sizes, overlaps and the losses made from those."""

from __future__ import annotations

import math
from collections.abc import Sequence

import novatorch
from novatorch import _C, Tensor, nn

from ._box_formats import box_convert


def _upright(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """As xyxy, in a dtype that can hold an area."""
    if fmt not in ("xyxy", "xywh", "cxcywh") or boxes.shape[-1:] != (4,):
        raise ValueError(
            f"got boxes {list(boxes.shape)} as {fmt!r}; pass [..., 4] as xyxy, xywh or cxcywh"
        )
    least = novatorch.float32 if boxes.is_floating_point() else novatorch.int32
    boxes = boxes.to(novatorch.promote_types(boxes.dtype, least))
    return boxes if fmt == "xyxy" else box_convert(boxes, fmt, "xyxy")


def _sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """Width times height."""
    width, height = _sides(_upright(boxes, fmt))
    return width * height


def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Cuts boxes to an image of (height, width)."""
    x, y = boxes[..., 0::2].clamp(0, size[1]), boxes[..., 1::2].clamp(0, size[0])
    return novatorch.stack([x, y], -1).flatten(-2)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the boxes whose sides are both at least `min_size`."""
    width, height = _sides(boxes)
    return ((width >= min_size) & (height >= min_size)).nonzero()[:, 0]


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last column and row of each mask [count, height, width]; zeros if empty."""
    if masks.numel() == 0:
        return novatorch.zeros(0, 4, device=masks.device)
    lines = [masks.bool().any(dim).to(novatorch.uint8) for dim in (1, 2)]
    first = [used.argmax(1) for used in lines]
    last = [(used.shape[1] - 1 - used.flip(1).argmax(1)) * used.amax(1) for used in lines]
    return novatorch.stack(first + last, 1).float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes that no better kept one overlaps by more than this."""
    return _C.nms(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which boxes suppress only those with the same number in `idxs`."""
    return _C.nms(boxes, scores, idxs, iou_threshold)


# The measures below take boxes that broadcast against each other.


def _iou_and_union(a: Tensor, b: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    width, height = (
        (a[..., i + 2].minimum(b[..., i + 2]) - a[..., i].maximum(b[..., i])).clamp(min=0)
        for i in (0, 1)
    )
    shared = width * height
    union = box_area(a) + box_area(b) - shared
    return shared / (union + eps if eps else union), union


def _enclosing_sides(a: Tensor, b: Tensor) -> list[Tensor]:
    return [a[..., i + 2].maximum(b[..., i + 2]) - a[..., i].minimum(b[..., i]) for i in (0, 1)]


def _generalized(a: Tensor, b: Tensor, eps: float) -> Tensor:
    (iou, union), (width, height) = _iou_and_union(a, b, eps), _enclosing_sides(a, b)
    return iou - (width * height - union) / (width * height + eps)


def _centre_penalty(a: Tensor, b: Tensor, eps: float) -> Tensor:
    """The squared distance of the centres, over that of the enclosing box's corners."""
    x, y = ((a[..., i] + a[..., i + 2] - b[..., i] - b[..., i + 2]) / 2 for i in (0, 1))
    width, height = _enclosing_sides(a, b)
    return (x * x + y * y) / (width * width + height * height + eps)


def _aspect_penalty(a: Tensor, b: Tensor, iou: Tensor, eps: float) -> Tensor:
    first, second = (novatorch.div(*_sides(boxes)).atan() for boxes in (a, b))
    mismatch = (2 / math.pi * (first - second)).square()
    return (mismatch / (1 - iou + mismatch + eps)).detach() * mismatch


def _all_pairs(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> tuple[Tensor, Tensor]:
    return _upright(boxes1, fmt).unsqueeze(-2), _upright(boxes2, fmt).unsqueeze(-3)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union, [..., N, M] for boxes [..., N, 4] and [..., M, 4]."""
    return _iou_and_union(*_all_pairs(boxes1, boxes2, fmt), 0)[0]


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou` less the share of the enclosing box that neither covers."""
    return _generalized(*_all_pairs(boxes1, boxes2), 0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`box_iou` less a penalty for the distance between the centres."""
    return box_iou(boxes1, boxes2) - _centre_penalty(*_all_pairs(boxes1, boxes2), eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`distance_box_iou` less a penalty for unlike shapes."""
    (a, b), iou = _all_pairs(boxes1, boxes2), box_iou(boxes1, boxes2)
    return iou - _centre_penalty(a, b, eps) - _aspect_penalty(a, b, iou, eps)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    """The mean of nothing is zero, since an image may have no objects."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"got reduction={reduction!r}; pass 'none', 'mean' or 'sum'")
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() else losses.sum()


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `generalized_box_iou`, row by row."""
    return _reduced(1 - _generalized(_upright(boxes1), _upright(boxes2), eps), reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `distance_box_iou`, row by row."""
    a, b = _upright(boxes1), _upright(boxes2)
    return _reduced(1 - _iou_and_union(a, b, eps)[0] + _centre_penalty(a, b, eps), reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `complete_box_iou`, row by row."""
    a, b = _upright(boxes1), _upright(boxes2)
    iou = _iou_and_union(a, b, eps)[0]
    penalties = _centre_penalty(a, b, eps) + _aspect_penalty(a, b, iou, eps)
    return _reduced(1 - iou + penalties, reduction)


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Binary cross-entropy of logits, times the error to the power `gamma`.

    Positives weigh `alpha` and negatives 1 - alpha, unless alpha is -1.
    """
    if alpha != -1 and not 0 <= alpha <= 1:
        raise ValueError(f"sigmoid_focal_loss: got alpha={alpha}; pass 0 to 1, or -1 for none")
    chance = inputs.sigmoid()
    error = chance * (1 - targets) + (1 - chance) * targets
    losses = nn.functional.binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    losses = losses * error**gamma
    if alpha >= 0:
        losses = losses * (alpha * targets + (1 - alpha) * (1 - targets))
    return _reduced(losses, reduction)
