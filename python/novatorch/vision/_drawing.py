"""Draws boxes, masks and key points on an image [1 or 3, height, width] of bytes or floats."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageColor, ImageDraw, ImageFont

import novatorch
from novatorch import Tensor

from .transforms._conversion import brightest
from .transforms.functional import convert_image_dtype, pil_to_tensor, to_pil_image

Colour = tuple[int, ...]


def _coloured(op: str, image: Tensor) -> Tensor:
    is_known = image.dtype == novatorch.uint8 or image.is_floating_point()
    if image.ndim != 3 or len(image) not in (1, 3) or not is_known:
        raise ValueError(
            f"{op}: got {image.dtype} {list(image.shape)}; "
            "pass one uint8 or float image [1 or 3, height, width]"
        )
    return image.detach().expand(3, -1, -1)


def _canvas(op: str, image: Tensor) -> Image.Image:
    return to_pil_image(convert_image_dtype(_coloured(op, image), novatorch.uint8))


def _colours(op: str, colours: Any, count: int) -> list[Colour]:
    """From one colour, a list, or None for hues a golden section apart, which are easily told."""
    if colours is None:
        hues = (colorsys.hsv_to_rgb(0.618 * i % 1, 0.85, 255) for i in range(count))
        return [tuple(map(int, colour)) for colour in hues]
    listed = colours if isinstance(colours, list) else [colours] * count
    if len(listed) < count:
        raise ValueError(f"{op}: got {len(listed)} colours for {count} objects")
    return [ImageColor.getrgb(c)[:3] if isinstance(c, str) else tuple(c) for c in listed[:count]]


def draw_bounding_boxes(
    image: Tensor,
    boxes: Tensor,
    labels: Sequence[str] | None = None,
    colors: Any = None,
    fill: bool = False,
    width: int = 1,
    font: str | None = None,
    font_size: int | None = None,
    label_colors: Any = None,
    label_background_colors: Any = None,
    fill_labels: bool = False,
) -> Tensor:
    """A copy on the CPU with boxes in XYXY, or rotated ones in XYXYXYXY, and their labels."""
    op, count = "draw_bounding_boxes", len(boxes)
    if labels is not None and len(labels) != count:
        raise ValueError(f"{op}: got {len(labels)} labels for {count} boxes")
    if boxes.shape[-1] == 4 and (boxes[:, :2] > boxes[:, 2:]).any():
        raise ValueError(f"{op}: a box ends before it starts; convert the boxes to XYXY")
    lines = _colours(op, colors, count)
    inks = _colours(op, label_colors or ("black" if fill_labels else lines), count)
    papers = _colours(op, label_background_colors or lines, count)
    letters = (
        ImageFont.truetype(font, font_size or 10) if font else ImageFont.load_default(font_size)
    )
    canvas = _canvas(op, image)
    pen = ImageDraw.Draw(canvas, "RGBA")
    for i, box in enumerate(boxes.long().tolist()):
        outline = pen.rectangle if len(box) == 4 else pen.polygon
        outline(box, (*lines[i], 100) if fill else None, lines[i], width)
        if labels is not None:
            start = box[0] + width + 1, box[1] + width + 1
            if fill_labels:
                left, top, right, bottom = pen.textbbox(start, labels[i], letters)
                pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), papers[i])
            pen.text(start, labels[i], inks[i], letters)
    return convert_image_dtype(pil_to_tensor(canvas), image.dtype)


def draw_segmentation_masks(
    image: Tensor, masks: Tensor, alpha: float = 0.8, colors: Any = None
) -> Tensor:
    """A copy tinted by `alpha` under bool masks [count, height, width]. Overlaps are darkened."""
    op = "draw_segmentation_masks"
    image, masks = _coloured(op, image), (masks[None] if masks.ndim == 2 else masks)
    if masks.dtype != novatorch.bool or masks.shape[1:] != image.shape[1:]:
        raise ValueError(
            f"{op}: got masks of {masks.dtype} {list(masks.shape)}; "
            f"pass bool [count, {image.shape[1]}, {image.shape[2]}]"
        )
    if len(masks) == 0:
        return image.clone()
    palette = novatorch.tensor([*_colours(op, colors, len(masks)), (0, 0, 0)], device=image.device)
    masks = masks.to(image.device, novatorch.uint8)
    layers = masks.sum(0)
    tint = palette[masks.argmax(0).where(layers == 1, len(masks))].permute(2, 0, 1)
    tinted = image * (1 - alpha) + tint * (brightest(image.dtype) / 255) * alpha
    return tinted.to(image.dtype).where(layers > 0, image)


def draw_keypoints(
    image: Tensor,
    keypoints: Tensor,
    connectivity: Sequence[tuple[int, int]] | None = None,
    colors: Any = None,
    radius: int = 2,
    width: int = 3,
    visibility: Tensor | None = None,
) -> Tensor:
    """A copy on the CPU with a dot for each point [objects, points, 2], and lines between pairs."""
    if keypoints.ndim != 3:
        raise ValueError(f"draw_keypoints: got {list(keypoints.shape)}; pass [objects, points, 2]")
    shown = novatorch.ones(keypoints.shape[:2]) if visibility is None else visibility
    canvas = _canvas("draw_keypoints", image)
    pen = ImageDraw.Draw(canvas)
    flags = shown.reshape(keypoints.shape[:2]).tolist()
    for points, visible in zip(keypoints[..., :2].long().tolist(), flags, strict=True):
        for x, y in (point for point, flag in zip(points, visible, strict=True) if flag):
            pen.ellipse(
                (x - radius, y - radius, x + radius, y + radius), colors or "white", width=0
            )
        for first, second in connectivity or ():
            if visible[first] and visible[second]:
                pen.line((*points[first], *points[second]), width=width)
    return convert_image_dtype(pil_to_tensor(canvas), image.dtype)
