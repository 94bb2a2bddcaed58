"""Fractional max pooling, and the forms of the max pools that always give indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C, Tensor
from novatorch._core._types import DTYPES
from novatorch.nn.functional import _spatial

__all__ = [
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d_with_indices",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "max_pool1d_with_indices",
    "max_pool2d_with_indices",
    "max_pool3d_with_indices",
]


def _for_each_axis(value: Any, rank: int, name: str) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank:
        raise RuntimeError(
            f"fractional_max_pool{rank}d: got {name} {value}; pass 1 or {rank} numbers"
        )
    return values


def _windows(draws: Tensor, length: int, kernel: int, count: int) -> Tensor:
    """For each draw, the positions [count, kernel]. The windows start at random but even steps."""
    step = (length - kernel) / max(count - 1, 1)
    places, draws = _C.arange(count, device=draws.device), draws.unsqueeze(-1)
    starts = ((places + draws) * step).long() - (draws * step).long()
    starts = starts.masked_fill(places == count - 1, length - kernel)
    return starts.unsqueeze(-1) + _C.arange(kernel, device=draws.device)


def _fractional(rank: int) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The maxima of windows at random steps. The result has that size or ratio."""
        if output_size is None and output_ratio is None:
            raise ValueError(f"{pool.__name__}: pass an output_size or an output_ratio")
        if input.ndim - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
            raise RuntimeError(
                f"{pool.__name__}: got input {list(input.shape)}; pass [batch, channels] or "
                f"[channels], and {rank} more dimensions, of which only the batch may be empty"
            )
        planes, lengths = input.shape[:-rank], input.shape[-rank:]
        kernels = _for_each_axis(kernel_size, rank, "kernel_size")
        if output_size is None:
            ratios = _for_each_axis(output_ratio, rank, "output_ratio")
            output_size = [int(n * ratio) for n, ratio in zip(lengths, ratios, strict=True)]
        counts = _for_each_axis(output_size, rank, "output_size")
        axes = list(zip(lengths, kernels, counts, strict=True))
        if any(kernel < 1 or count + kernel - 1 > length for length, kernel, count in axes):
            raise RuntimeError(
                f"{pool.__name__}: {counts} windows of {kernels} do not fit in {list(lengths)}"
            )
        draws = (
            input.new_empty(*planes, rank).uniform_()
            if _random_samples is None
            else _random_samples
        )
        draws = draws.detach().reshape(*planes, rank)
        draws = draws.to(_C.promote_types(draws.dtype, DTYPES["float32"]))
        points = _C.zeros((), device=input.device).long()
        for a, axis in enumerate(axes):  # PyTorch's draws for two axes start with the width's
            windows = _windows(draws[..., 1 - a if rank == 2 else a], *axis)
            shape = [size if b == a else 1 for size in windows.shape[-2:] for b in range(rank)]
            points = points * axis[0] + windows.view(*planes, *shape)
        points, flat = points.flatten(-rank), input.flatten(-rank)
        values = flat.detach().gather(-1, points.flatten(len(planes))).view(points.shape)
        indices = points.gather(-1, values.argmax(-1, keepdim=True)).squeeze(-1)
        maxima = flat.gather(-1, indices.flatten(len(planes))).view(indices.shape)
        return (maxima, indices) if return_indices else maxima

    pool.__name__ = pool.__qualname__ = f"fractional_max_pool{rank}d"
    return pool


def _with_indices(pool: Callable[..., Any], position: int) -> Callable[..., Any]:
    """`position` is that of its argument `return_indices`."""

    def indexed(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return pool(*args[:position], True, *args[position + 1 :], **kwargs)
        return pool(*args, **kwargs | {"return_indices": True})

    indexed.__name__ = indexed.__qualname__ = f"{pool.__name__}_with_indices"
    indexed.__doc__ = f"`{pool.__name__}`, and where each maximum lies in its plane."
    return indexed


fractional_max_pool2d: Callable[..., Any] = _fractional(2)
fractional_max_pool3d: Callable[..., Any] = _fractional(3)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d, 4)
max_pool1d_with_indices = _with_indices(_C.max_pool1d, 6)
max_pool2d_with_indices = _with_indices(_C.max_pool2d, 6)
max_pool3d_with_indices = _with_indices(_C.max_pool3d, 6)
adaptive_max_pool1d_with_indices = _with_indices(_spatial.adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(_spatial.adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(_spatial.adaptive_max_pool3d, 2)
