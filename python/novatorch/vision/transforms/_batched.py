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


def _batch_to_tensor(pixels: Tensor) -> Tensor:
    planes = pixels.unsqueeze(1) if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous()
    return scale_bytes(planes)


def batched_form(transform: Any) -> Callable[[Tensor], Tensor] | None:
    """For ToTensor and then any Normalize: the same on a batch of bytes, channels last."""
    first, *rest = list(_steps(transform)) or [None]
    if type(first) is not ToTensor or any(type(step) is not Normalize for step in rest):
        return None
    return Compose([_batch_to_tensor, *rest])
