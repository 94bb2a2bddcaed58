"""Brings images and their targets to a detector's size, and its results back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ...transforms import functional
from ...transforms._presets import IMAGENET_MEAN, IMAGENET_STD
from ...transforms.v2._random import draw_below
from ._utils import Shapes, Target, as_levels, centres_and_sizes, widened


class ImageList:
    """Images that are padded into one batch, `tensors`, and the size of each before that."""

    def __init__(self, tensors: Tensor, image_sizes: Shapes) -> None:
        self.tensors, self.image_sizes = tensors, image_sizes

    def to(self, device: Any) -> ImageList:
        return ImageList(self.tensors.to(device), self.image_sizes)


def _scaled(values: Tensor, old: Sequence[int], new: Sequence[int], points: int) -> Tensor:
    """The last dimension starts with so many points. What follows them stays as it is."""
    ratios = [new[1] / old[1], new[0] / old[0]] * points + [1] * (values.shape[-1] - 2 * points)
    return widened(values) * widened(values).new_tensor(ratios)


def resize_boxes(boxes: Tensor, original_size: Sequence[int], new_size: Sequence[int]) -> Tensor:
    """The sizes are the image's height and width."""
    return _scaled(boxes, original_size, new_size, 2)


def resize_keypoints(
    keypoints: Tensor, original_size: Sequence[int], new_size: Sequence[int]
) -> Tensor:
    """The same for x, y and visibility."""
    return _scaled(keypoints, original_size, new_size, 1)


def paste_masks_in_image(
    masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1
) -> Tensor:
    """[count, 1, height, width]: each square mask, with a border of zeros, resized to its box."""
    padded = nn.functional.pad(widened(masks)[:, 0], [padding] * 4)
    (centres, sizes), side = centres_and_sizes(boxes), padded.shape[-1]
    reach = sizes / 2 * (side / masks.shape[-1])
    first, last = (centres - reach).trunc(), (centres + reach).trunc()

    def weights(axis: int) -> Tensor:
        """[count, pixels, side]: bilinear within the box, and zero outside."""
        pixels = novatorch.arange(img_shape[1 - axis], device=masks.device) - first[:, axis, None]
        length = (last - first)[:, axis, None] + 1
        sources = ((pixels + 0.5) * (side / length.clamp(min=1)) - 0.5).clamp(0, side - 1)
        distances = (sources[..., None] - novatorch.arange(side, device=masks.device)).abs()
        inside = (pixels >= 0) & (pixels < length)
        return ((1 - distances).relu() * inside[..., None]).to(padded.dtype)

    with novatorch.autocast(masks.device.type, enabled=False):
        return (weights(1) @ padded @ weights(0).mT)[:, None].to(masks.dtype)


class GeneralizedRCNNTransform(nn.Module):
    """Normalises, resizes and pads images [channels, height, width] of floats in [0, 1].

    The shorter side becomes `min_size`, or in training a random one of several, unless the longer
    would pass `max_size`. `fixed_size`, a width and a height, overrides both.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int,
        image_mean: Sequence[float] | None,
        image_std: Sequence[float] | None,
        size_divisible: int = 32,
        fixed_size: Sequence[int] | None = None,
        _skip_resize: bool = False,
    ) -> None:
        super().__init__()
        self.min_size = min_size if isinstance(min_size, Sequence) else (min_size,)
        self.max_size, self.size_divisible, self.fixed_size = max_size, size_divisible, fixed_size
        self.image_mean = list(IMAGENET_MEAN) if image_mean is None else image_mean
        self.image_std = list(IMAGENET_STD) if image_std is None else image_std
        self._skip_resize = _skip_resize

    def normalize(self, image: Tensor) -> Tensor:
        if image.ndim != 3 or not image.is_floating_point():
            raise TypeError(
                f"got an image of {image.dtype} {list(image.shape)}; pass a list of float images "
                "[channels, height, width] with values from 0 to 1"
            )
        grey_or_colour = image.expand(max(len(image), len(self.image_mean)), -1, -1)
        return functional.normalize(grey_or_colour, self.image_mean, self.image_std)

    def resize(self, image: Tensor, target: Target | None = None) -> tuple[Tensor, Target | None]:
        if self.training and self._skip_resize:
            return image, target
        old, short = (
            image.shape[-2:],
            self.min_size[draw_below(len(self.min_size)) if self.training else -1],
        )
        factor = min(short / min(old), self.max_size / max(old))
        new = self.fixed_size[::-1] if self.fixed_size else [math.floor(n * factor) for n in old]
        image = nn.functional.interpolate(image[None], new, mode="bilinear")[0]
        if target is None:
            return image, None
        target = {**target, "boxes": resize_boxes(target["boxes"], old, new)}
        if "masks" in target:
            target["masks"] = nn.functional.interpolate(target["masks"][:, None].byte(), new)[:, 0]
        if "keypoints" in target:
            target["keypoints"] = resize_keypoints(target["keypoints"], old, new)
        return image, target

    def batch_images(self, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
        height, width = (max(image.shape[dim] for image in images) for dim in (1, 2))
        height, width = height + -height % size_divisible, width + -width % size_divisible
        return novatorch.stack([functional.crop(image, 0, 0, height, width) for image in images])

    def forward(
        self, images: Sequence[Tensor], targets: Sequence[Target] | None = None
    ) -> tuple[ImageList, Any]:
        pairs = zip(images, [None] * len(images) if targets is None else targets, strict=True)
        resized, moved = zip(*(self.resize(self.normalize(x), y) for x, y in pairs), strict=True)
        batch = self.batch_images(resized, self.size_divisible)
        sizes = [tuple(image.shape[1:]) for image in resized]
        return ImageList(batch, sizes), None if targets is None else list(moved)

    def postprocess(
        self, result: list[Target], image_shapes: Shapes, original_image_sizes: Shapes
    ) -> list[Target]:
        """Takes detections back to the sizes that the images came in."""
        if self.training:
            return result
        for found, used, original in zip(result, image_shapes, original_image_sizes, strict=True):
            found["boxes"] = resize_boxes(found["boxes"], used, original)
            if "masks" in found:
                found["masks"] = paste_masks_in_image(found["masks"], found["boxes"], original)
            if "keypoints" in found:
                found["keypoints"] = resize_keypoints(found["keypoints"], used, original)
        return result

    def extra_repr(self) -> str:
        return f"min_size={self.min_size}, max_size={self.max_size}"


class Detector(nn.Module):
    """Takes a list of images. In training it also takes their targets, and gives a dict of losses.

    Otherwise it gives a dict for each image, with "boxes", "labels" and "scores", best first.
    """

    def _detect(self, images: ImageList, features: dict[str, Tensor], targets: Any) -> Any:
        raise NotImplementedError

    def forward(self, images: Sequence[Tensor], targets: Sequence[Target] | None = None) -> Any:
        if self.training and targets is None:
            raise ValueError("a detector needs targets in training; call eval() to predict")
        for number, target in enumerate(targets or ()):
            boxes = target["boxes"]
            if not isinstance(boxes, Tensor) or boxes.ndim != 2 or boxes.shape[1] != 4:
                raise ValueError(f"the boxes of target {number} must be a tensor [count, 4]")
            if not (whole := (boxes[:, 2:] > boxes[:, :2]).all(1)).all():
                raise ValueError(
                    f"target {number} has the box {boxes[~whole][0].tolist()}; each must be left, "
                    "top, right and bottom, with a positive width and height"
                )
        batch, targets = self.transform(images, targets)
        results = self._detect(batch, as_levels(self.backbone(batch.tensors)), targets)
        if self.training:
            return results
        return self.transform.postprocess(
            results, batch.image_sizes, [x.shape[-2:] for x in images]
        )
