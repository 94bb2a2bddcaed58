"""Conversions between the ways of writing a box."""

from __future__ import annotations

import novatorch
from novatorch import Tensor

_UPRIGHT = "xyxy", "xywh", "cxcywh"
_ROTATED = "xywhr", "cxcywhr", "xyxyxyxy"


def _convert_upright(boxes: Tensor, in_fmt: str, out_fmt: str) -> list[Tensor]:
    first, second = boxes[..., :2], boxes[..., 2:]
    size = second - first if in_fmt == "xyxy" else second
    low = first - 0.5 * size if in_fmt == "cxcywh" else first
    high = second if in_fmt == "xyxy" else first + (0.5 * size if in_fmt == "cxcywh" else size)
    return [(low + high) / 2 if out_fmt == "cxcywh" else low, high if out_fmt == "xyxy" else size]


def _convert_rotated(boxes: Tensor, in_fmt: str, out_fmt: str) -> list[Tensor]:
    """Angles are anticlockwise as an image is shown, with y pointing down."""
    corner = boxes[..., :2]
    if in_fmt == "xyxyxyxy":
        sides = (boxes[..., 2:6] - boxes[..., :4]).unflatten(-1, (2, 2))
        size = sides.square().sum(-1).sqrt()
        degrees = novatorch.atan2(-sides[..., 0, 1:], sides[..., 0, :1]).rad2deg()
    else:
        size, degrees = boxes[..., 2:4], boxes[..., 4:]
    cosine, sine = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    across = size[..., :1] * novatorch.cat([cosine, -sine], -1)
    down = size[..., 1:] * novatorch.cat([sine, cosine], -1)
    if in_fmt == "cxcywhr":
        corner = corner - (across + down) / 2
    if out_fmt == "xyxyxyxy":
        return [corner, corner + across, corner + across + down, corner + down]
    return [corner + (across + down) / 2 if out_fmt == "cxcywhr" else corner, size, degrees]


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Among xyxy, xywh and cxcywh, or among the rotated xywhr, cxcywhr and xyxyxyxy."""
    if not any({in_fmt, out_fmt} <= set(kind) for kind in (_UPRIGHT, _ROTATED)):
        raise ValueError(
            f"box_convert: got {in_fmt!r} and {out_fmt!r}; pass two of {_UPRIGHT} or of {_ROTATED}"
        )
    columns = 4 if in_fmt in _UPRIGHT else 8 if in_fmt == "xyxyxyxy" else 5
    if boxes.shape[-1:] != (columns,):
        raise ValueError(f"box_convert: got {in_fmt} {list(boxes.shape)}; pass [..., {columns}]")
    if in_fmt == out_fmt:
        return boxes.clone()
    if in_fmt in _UPRIGHT:
        return novatorch.cat(_convert_upright(boxes, in_fmt, out_fmt), -1)
    if boxes.is_floating_point():
        return novatorch.cat(_convert_rotated(boxes, in_fmt, out_fmt), -1)
    return box_convert(boxes.float(), in_fmt, out_fmt).round().to(boxes.dtype)
