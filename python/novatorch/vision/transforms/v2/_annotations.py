"""Transforms that change or remove a sample's boxes, key points and labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from ...ops import box_iou
from ...tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints, Mask, TVTensor, Video, wrap
from .._coordinates import corners_of
from . import functional
from ._dispatch import ANNOTATIONS, is_pure_tensor
from ._geometry import place
from ._random import draw_below, draw_shares, draw_within
from ._transform import (
    MARKED_IMAGES,
    Params,
    Transform,
    as_sample,
    get_bounding_boxes,
    get_keypoints,
    is_image,
    query_size,
    settings,
)

LabelsGetter = str | Callable[[Any], Any] | None


def _labels_of(sample: Any, getter: LabelsGetter) -> Any:
    """By default the second item, or in a dict the key "labels" or else one with "label" in it."""
    if getter != "default":
        return getter(sample) if getter is not None else None  # type: ignore[operator]
    target = sample[1] if isinstance(sample, tuple | list) else sample
    if is_pure_tensor(target):
        return target
    keys = [key for key in target if "label" in key.lower()] if isinstance(target, Mapping) else []
    if not keys:
        raise ValueError(
            "found no labels in the sample; pass (image, labels), a dict with the key 'labels', "
            "or a function as labels_getter"
        )
    return target[min(keys, key=lambda key: key.lower() != "labels")]


def _like(values: Tensor, part: Tensor) -> Tensor:
    return wrap(values, like=part) if isinstance(part, TVTensor) else values


@settings
class ConvertBoundingBoxFormat(Transform):
    """Writes all boxes in one format."""

    format: BoundingBoxFormat | str
    _transformed_types = (BoundingBoxes,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.convert_bounding_box_format(inpt, new_format=self.format)


@settings
class ClampBoundingBoxes(Transform):
    """Cuts boxes to their canvas."""

    clamping_mode: str | None = "auto"
    _transformed_types = (BoundingBoxes,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.clamp_bounding_boxes(inpt, clamping_mode=self.clamping_mode)


@settings
class SetClampingMode(Transform):
    """Sets whether later transforms cut boxes to their canvas: "soft", "hard" or None."""

    clamping_mode: str | None
    _transformed_types = (BoundingBoxes,)

    def transform(self, inpt: Any, params: Params) -> Any:
        described = {"format": inpt.format, "canvas_size": inpt.canvas_size}
        return BoundingBoxes(inpt.clone(), **described, clamping_mode=self.clamping_mode)


@settings
class ClampKeyPoints(Transform):
    """Moves key points onto their canvas."""

    _transformed_types = (KeyPoints,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.clamp_keypoints(inpt)


def _keeping(
    sample: Any, valid: Tensor, getter: LabelsGetter, kinds: tuple[type[Tensor], ...]
) -> Any:
    """Keeps the valid rows of the labels, and of the parts of these classes that have such rows."""
    labels = [part for part in tree_leaves(_labels_of(sample, getter)) if part is not None]
    if not all(isinstance(part, Tensor) and len(part) == len(valid) for part in labels):
        raise ValueError(f"the labels must be tensors with a row for each of {len(valid)} objects")

    def kept(part: Any) -> Any:
        is_map = isinstance(part, Mask) and part.ndim == 2  # one label for each pixel
        has_rows = isinstance(part, kinds) and len(part) == len(valid) and not is_map
        return _like(part[valid], part) if has_rows or any(part is x for x in labels) else part

    return tree_map(kept, sample)


@settings
class SanitizeBoundingBoxes(Transform):
    """Removes boxes that are too small or off the canvas, with their labels and masks."""

    min_size: float = 1.0
    min_area: float = 1.0
    labels_getter: LabelsGetter = "default"

    def forward(self, *inputs: Any) -> Any:
        limits = {"min_size": self.min_size, "min_area": self.min_area}
        boxes = get_bounding_boxes(tree_leaves(inputs))
        valid = functional.sanitize_bounding_boxes(boxes, None, None, **limits)[1]
        return _keeping(as_sample(inputs), valid, self.labels_getter, (BoundingBoxes, Mask))


@settings
class SanitizeKeyPoints(Transform):
    """Removes key points, or groups of them, that are off the canvas, with their labels."""

    labels_getter: LabelsGetter = None

    def forward(self, *inputs: Any) -> Any:
        valid = functional.sanitize_keypoints(get_keypoints(tree_leaves(inputs)))[1]
        return _keeping(as_sample(inputs), valid, self.labels_getter, (KeyPoints,))


@settings
class RandomIoUCrop(Transform):
    """SSD's crop: a window that overlaps some box by at least one of `sampler_options`.

    An option of 1 leaves the sample alone. Boxes whose centres fall outside the window become
    empty, so follow it with SanitizeBoundingBoxes.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    def _try_window(self, corners: Tensor, height: int, width: int, overlap: float) -> Params:
        scales = self.min_scale, self.max_scale
        rows, columns = int(height * draw_within(scales)), int(width * draw_within(scales))
        if not rows or not self.min_aspect_ratio <= columns / rows <= self.max_aspect_ratio:
            return {}
        top, left, _, _ = window = place(rows, columns, height, width)
        frame = corners.new_tensor([[left, top, left + columns, top + rows]])
        centres = (corners[:, :2] + corners[:, 2:]) / 2
        inside = ((frame[:, :2] < centres) & (centres < frame[:, 2:])).all(1)
        fits = (inside & (box_iou(corners, frame)[:, 0] >= overlap)).any()
        return {"window": window, "inside": inside} if fits else {}

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size, corners = query_size(flat_inputs), corners_of(get_bounding_boxes(flat_inputs))
        options = self.sampler_options or (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
        for _ in range(100):  # options that no window can meet must not loop for ever
            if (overlap := options[draw_below(len(options))]) >= 1:
                break
            for _ in range(self.trials):
                if params := self._try_window(corners, *size, overlap):
                    return params
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        if not params:
            return inpt
        cropped = self._call_kernel(functional.crop, inpt, *params["window"])
        if isinstance(cropped, BoundingBoxes):
            cropped[~params["inside"]] = 0
        return cropped


class _Mixing(Transform):
    _refused_types = MARKED_IMAGES[0], *ANNOTATIONS
    _transformed_types = (is_image,)

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: LabelsGetter = "default",
    ) -> None:
        super().__init__()
        self.alpha, self.num_classes, self.labels_getter = alpha, num_classes, labels_getter

    def _distributions(self, labels: Any) -> Tensor:
        ndim = labels.ndim if isinstance(labels, Tensor) else None
        if ndim == 1 and self.num_classes is not None:
            return nn.functional.one_hot(labels, self.num_classes).float()
        if ndim == 2 and self.num_classes in (None, labels.shape[1]):
            shares: Tensor = labels if labels.is_floating_point() else labels.float()
            return shares
        raise ValueError(
            f"{type(self).__name__}: pass labels [batch] with num_classes, or [batch, num_classes]"
        )

    def forward(self, *inputs: Any) -> Any:
        leaves, spec = tree_flatten(as_sample(inputs))
        self.check_inputs(leaves)
        labels = _labels_of(as_sample(inputs), self.labels_getter)
        shares = self._distributions(labels)
        needed = self._needs_transform_list([None if x is labels else x for x in leaves])
        params = self.make_params([x for x, chosen in zip(leaves, needed, strict=True) if chosen])
        for i, part in enumerate(leaves):
            if part is labels:
                leaves[i] = shares.roll(1, 0).lerp(shares, params["share"])
            elif needed[i]:
                if part.ndim != (5 if isinstance(part, Video) else 4) or len(part) != len(labels):
                    raise ValueError(
                        f"{type(self).__name__}: got images {list(part.shape)} for "
                        f"{len(labels)} labels; apply it to a whole batch"
                    )
                leaves[i] = _like(self.transform(part, params), part)
        return tree_unflatten(leaves, spec)


class MixUp(_Mixing):
    """Blends each image and label of a batch with the one before, by a Beta(alpha, alpha) share."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"share": float(draw_shares(self.alpha, 2)[0, 0])}

    def transform(self, inpt: Any, params: Params) -> Any:
        mixed = inpt * params["share"] + inpt.roll(1, 0) * (1 - params["share"])
        return mixed if inpt.is_floating_point() else mixed.round().to(inpt.dtype)


class CutMix(_Mixing):
    """Pastes a window of the image before into each of a batch, and blends the labels by area."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        sides, reach = query_size(flat_inputs), math.sqrt(draw_shares(self.alpha, 2)[0, 0]) / 2
        spans = []
        for side in sides:
            centre, half = draw_below(side), int(reach * side)
            spans.append(slice(max(centre - half, 0), min(centre + half, side)))
        area = math.prod(span.stop - span.start for span in spans)
        return {"window": (..., *spans), "share": 1 - area / math.prod(sides)}

    def transform(self, inpt: Any, params: Params) -> Any:
        mixed = novatorch.clone(inpt)
        mixed[params["window"]] = inpt[params["window"]].roll(1, 0)
        return mixed
