"""Boxes and key points: how they follow an image that moves, and stay on its canvas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

import novatorch
from novatorch import Tensor

from ..ops._box_formats import box_convert
from ..tv_tensors import (
    BoundingBoxes,
    BoundingBoxFormat,
    KeyPoints,
    is_rotated_bounding_format,
    wrap,
)

Coordinates = BoundingBoxes | KeyPoints
Format = BoundingBoxFormat | str
Canvas = tuple[int, int]


def _narrowed(values: Tensor, like: Tensor) -> Tensor:
    """Integers are truncated, but not for having fallen short by a rounding error."""
    return (values if like.is_floating_point() else values.round(decimals=6)).to(like.dtype)


def _converted(boxes: Tensor, old: Format, new: Format) -> Tensor:
    names = (BoundingBoxFormat(format).name.lower() for format in (old, new))
    return box_convert(boxes.as_subclass(Tensor).double(), *names)


def corners_of(boxes: BoundingBoxes) -> Tensor:
    """As XYXY, in float64."""
    if is_rotated_bounding_format(boxes.format):
        raise NotImplementedError(
            f"got rotated boxes, in {boxes.format.name}; transforms take XYXY, XYWH or CXCYWH"
        )
    return _converted(boxes, boxes.format, "XYXY")


def _within(points: Tensor, width: float, height: float) -> Tensor:
    return novatorch.minimum(points.clamp(min=0), points.new_tensor([width, height]))


def moved(
    inpt: Coordinates, move: Callable[[Tensor], Tensor], canvas: Canvas, clamp: bool = True
) -> Any:
    """`move` maps points [..., 2]. A box becomes the upright one around its moved corners."""
    if isinstance(inpt, KeyPoints):
        values = move(inpt.as_subclass(Tensor).double())
    else:
        points = move(corners_of(inpt)[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2)))
        if clamp and inpt.clamping_mode is not None:
            points = _within(points, canvas[1], canvas[0])
        around = novatorch.cat([points.amin(-2), points.amax(-2)], -1)
        values = _converted(around, "XYXY", inpt.format)
    return wrap(_narrowed(values, inpt), like=inpt, canvas_size=tuple(canvas))


def projection(matrix: Any) -> Callable[[Tensor], Tensor]:
    """The map of points that a 3 x 3 matrix stands for, in homogeneous coordinates."""

    def move(points: Tensor) -> Tensor:
        x, y = points.unbind(-1)
        *mapped, depth = (x * a + y * b + c for a, b, c in numpy.asarray(matrix, float).tolist())
        return novatorch.stack([value / depth for value in mapped], -1)

    return move


def _described(op: str, values: Tensor, kind: Any, **settings: Any) -> Any:
    """A plain tensor needs the settings, and a tensor of the class `kind` has its own."""
    given = [value is not None for value in settings.values()]
    if any(given) if isinstance(values, kind) else not all(given):
        raise ValueError(
            f"{op}: pass either a {kind.__name__}, or a plain tensor with {' and '.join(settings)}"
        )
    return values if isinstance(values, kind) else kind(values, **settings)


def _like(result: Tensor, given: Tensor) -> Tensor:
    if isinstance(given, Coordinates):
        return result
    return result.as_subclass(Tensor).reshape(*given.shape[:-1], result.shape[-1])


def convert_bounding_box_format(
    inpt: Tensor,
    old_format: Format | None = None,
    new_format: Format | None = None,
    inplace: bool = False,
) -> Tensor:
    """The same boxes, in the same dtype. Only a plain tensor takes `old_format`."""
    if new_format is None or isinstance(inpt, BoundingBoxes) != (old_format is None):
        raise ValueError(
            "convert_bounding_box_format: pass new_format, and old_format for a plain tensor only"
        )
    given: Any = inpt
    values = _narrowed(_converted(inpt, old_format or given.format, new_format), inpt)
    if inplace and values.shape == inpt.shape:
        values = inpt.copy_(values)
    return values if old_format else wrap(values, like=given, format=BoundingBoxFormat(new_format))


def clamp_bounding_boxes(
    inpt: Tensor,
    format: Format | None = None,
    canvas_size: Canvas | None = None,
    clamping_mode: str | None = "auto",
) -> Tensor:
    """Cuts boxes to their canvas, unless the mode is None. "auto" is the boxes' own mode."""
    op = "clamp_bounding_boxes"
    if clamping_mode not in ("auto", "soft", "hard", None):
        raise ValueError(f"{op}: got {clamping_mode!r}; pass 'auto', 'soft', 'hard' or None")
    boxes = _described(op, inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    if (boxes.clamping_mode if clamping_mode == "auto" else clamping_mode) is None:
        return inpt.clone()
    height, width = boxes.canvas_size
    corners = _within(corners_of(boxes).unflatten(-1, (2, 2)), width, height).flatten(-2)
    return _like(wrap(_narrowed(_converted(corners, "XYXY", boxes.format), inpt), like=boxes), inpt)


def clamp_keypoints(inpt: Tensor, canvas_size: Canvas | None = None) -> Tensor:
    """Moves each point that is off the canvas to the nearest pixel on it."""
    points = _described("clamp_keypoints", inpt, KeyPoints, canvas_size=canvas_size)
    height, width = points.canvas_size
    return _like(
        moved(points, lambda xy: _within(xy, width - 1, height - 1), (height, width)), inpt
    )


def _kept(described: Any, valid: Tensor, given: Any) -> tuple[Tensor, Tensor]:
    kept = described.as_subclass(Tensor)[valid]
    return wrap(kept, like=described) if described is given else kept, valid


def sanitize_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format | None = None,
    canvas_size: Canvas | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The boxes that are large enough and wholly on the canvas, and a mask of which those are."""
    settings = {"format": format, "canvas_size": canvas_size}
    boxes = _described("sanitize_bounding_boxes", bounding_boxes, BoundingBoxes, **settings)
    (height, width), corners = boxes.canvas_size, corners_of(boxes)
    sides = corners[:, 2:] - corners[:, :2]
    inside = (corners >= 0) & (corners <= corners.new_tensor([width, height] * 2))
    valid = inside.all(1) & (sides >= min_size).all(1) & (sides.prod(1) >= min_area)
    return _kept(boxes, valid, bounding_boxes)


def sanitize_keypoints(
    key_points: Tensor, canvas_size: Canvas | None = None
) -> tuple[Tensor, Tensor]:
    """The points, or groups of them, that are wholly on the canvas, and a mask of which."""
    points = _described("sanitize_keypoints", key_points, KeyPoints, canvas_size=canvas_size)
    values = points.as_subclass(Tensor)
    inside = (values >= 0) & (values < values.new_tensor(points.canvas_size[::-1]))
    return _kept(points, inside.flatten(1).all(1), key_points)
