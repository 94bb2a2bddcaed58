"""The small helpers of PyTorch's modules that other libraries reuse. table.py places them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import novatorch
from novatorch import Tensor


class TracerWarning(Warning):
    """Programs silence it. Nothing here gives one."""


@contextlib.contextmanager
def enable_get_lr_call(scheduler: Any) -> Iterator[None]:
    scheduler._get_lr_called_within_step = True
    try:
        yield
    finally:
        scheduler._get_lr_called_within_step = False


def clipped_sigmoid(x: Tensor) -> Tensor:
    limits = novatorch.finfo(x.dtype)
    return x.sigmoid().clamp(limits.tiny, 1 - limits.eps)


def precision_to_scale_tril(precision: Tensor) -> Tensor:
    from novatorch.distributions import MultivariateNormal

    mean = precision.new_zeros(precision.shape[:-1])
    return MultivariateNormal(mean, precision_matrix=precision, validate_args=False).scale_tril


def take_tensors(tensors: Iterable[Tensor], size_limit: int) -> Iterator[list[Tensor]]:
    """Groups of one dtype and device, each of at most so many bytes or else of one tensor."""
    groups: dict[Any, list[Tensor]] = {}
    sizes: dict[Any, int] = {}
    for x in tensors:
        kind = x.dtype, x.device
        if kind in groups and sizes[kind] + x.nbytes > size_limit:
            yield groups.pop(kind)
            del sizes[kind]
        groups.setdefault(kind, []).append(x)
        sizes[kind] = sizes.get(kind, 0) + x.nbytes
    yield from groups.values()
