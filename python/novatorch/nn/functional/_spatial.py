"""Pooling, padding, resizing and the norms of convolutional networks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from novatorch import _C, Tensor
from novatorch._C import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    batch_norm,
    box_blur,
    group_norm,
    instance_norm,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    pad,
)
from novatorch._core._precision import in_float32

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "box_blur",
    "group_norm",
    "instance_norm",
    "interpolate",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

OutputSize = int | Sequence[int | None]

# mode: (the filter, the number of axes that the name implies)
SMOOTH_MODES = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
BLOCK_MODES = ("nearest", "nearest-exact", "area")


def output_sizes(output_size: OutputSize, rank: int) -> list[int]:
    """A size for each axis, with -1 for one that is kept."""
    if not isinstance(output_size, Iterable):
        return [output_size] * rank
    sizes = list(output_size)
    if len(sizes) != rank or any(size is not None and size < 0 for size in sizes):
        raise RuntimeError(
            f"adaptive pooling: got output_size {output_size}; pass one size, or {rank} of them, "
            "of which None keeps the input's"
        )
    return [-1 if size is None else size for size in sizes]


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average the last dimension over as many windows as `output_size` says."""
    return _C.adaptive_avg_pool(input, output_sizes(output_size, 1))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The same for the last two dimensions. A size of None keeps the input's."""
    return _C.adaptive_avg_pool(input, output_sizes(output_size, 2))


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The same for the last three dimensions."""
    return _C.adaptive_avg_pool(input, output_sizes(output_size, 3))


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maxima of the last dimension over as many windows as `output_size` says."""
    return _C.adaptive_max_pool(input, output_sizes(output_size, 1), return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The same for the last two dimensions. A size of None keeps the input's."""
    return _C.adaptive_max_pool(input, output_sizes(output_size, 2), return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The same for the last three dimensions."""
    return _C.adaptive_max_pool(input, output_sizes(output_size, 3), return_indices)


@in_float32
def lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The root of the sum of each window's powers. A window of zeros has a gradient of zero."""
    if not 0 < norm_type < math.inf:
        raise ValueError(f"lp_pool{rank}d: got norm_type={norm_type}; pass a positive, finite one")
    mean = (avg_pool1d, avg_pool2d, avg_pool3d)[rank - 1]
    count = kernel_size**rank if isinstance(kernel_size, int) else math.prod(kernel_size)
    sums = mean(input**norm_type, kernel_size, stride, 0, ceil_mode) * count
    return (sums.masked_fill(sums == 0, 1) ** (1 / norm_type)).masked_fill(sums == 0, 0)


def lp_pool1d(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`lp_pool` of the last dimension."""
    return lp_pool(1, input, *args, **kwargs)


def lp_pool2d(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`lp_pool` of the last two dimensions."""
    return lp_pool(2, input, *args, **kwargs)


def lp_pool3d(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`lp_pool` of the last three dimensions."""
    return lp_pool(3, input, *args, **kwargs)


def _filter_of(mode: str, input: Tensor, align_corners: bool | None) -> str:
    if mode in BLOCK_MODES:
        if align_corners is not None:
            raise ValueError(
                "interpolate: align_corners can only be set with the modes "
                f"{', '.join(SMOOTH_MODES)}; got mode {mode!r}"
            )
        return mode
    if mode not in SMOOTH_MODES:
        raise NotImplementedError(
            f"interpolate: got mode {mode!r}; "
            f"pass one of {', '.join([*BLOCK_MODES, *SMOOTH_MODES])}"
        )
    name, rank = SMOOTH_MODES[mode]
    if input.ndim != rank + 2:
        raise NotImplementedError(
            f"interpolate: got input {list(input.shape)}, "
            f"but mode {mode!r} needs {rank + 2} dimensions: batch, channels and {rank} more"
        )
    return name


def _for_each_axis(name: str, value: Any, input: Tensor) -> list[Any]:
    rank = input.ndim - 2
    if not 1 <= rank <= 3:
        raise NotImplementedError(
            f"interpolate: got input {list(input.shape)}; pass [batch, "
            "channels] and 1 to 3 more dimensions"
        )
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank:
        raise ValueError(
            f"interpolate: got input {list(input.shape)} and {name} {value}; pass one number, "
            f"or one for each of the {rank} dimensions after the channels"
        )
    return values


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the channels, to `size` or by `scale_factor`.

    `mode` is nearest, nearest-exact, area, linear, bilinear, trilinear, bicubic or lanczos.
    """
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: pass either size or scale_factor")
    if size is not None and recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor has no meaning beside a size")
    name = _filter_of(mode, input, align_corners)
    settings = name, bool(align_corners), antialias, bool(recompute_scale_factor)
    if size is not None:
        return _C.interpolate(input, *settings, _for_each_axis("size", size, input))
    factors = _for_each_axis("scale_factor", scale_factor, input)
    return _C.interpolate(input, *settings, None, *factors)


upsample = interpolate  # its older name


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` by the nearest value."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """Bilinear `interpolate`, with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
