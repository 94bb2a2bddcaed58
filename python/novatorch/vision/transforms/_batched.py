"""Recognises the transforms that give the same values on a whole batch as image by image."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from novatorch import Tensor

from . import Compose, Normalize, ToTensor, v2
from .functional import scale_bytes


def _steps(transform: Any) -> Iterator[Any]:
    if type(transform) in (Compose, v2.Compose):
        for step in transform.transforms:
            yield from _steps(step)
    else:
        yield transform


def _channels_first(pixels: Tensor) -> Tensor:
    return pixels.unsqueeze(1) if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous()


def batched_form(transform: Any) -> Callable[[Tensor], Tensor] | None:
    """For a conversion to a tensor and any scaling: the same on a batch of bytes, channels last."""
    first, *rest = list(_steps(transform)) or [None]
    scales = type(first) in (ToTensor, v2.ToTensor)
    if not scales and type(first) is not v2.ToImage:
        return None
    for step in rest:
        has_one_dtype = type(step) is v2.ToDtype and not isinstance(step.dtype, dict)
        if not has_one_dtype and type(step) not in (Normalize, v2.Normalize):
            return None
    return Compose([_channels_first, *[scale_bytes] * scales, *rest])
