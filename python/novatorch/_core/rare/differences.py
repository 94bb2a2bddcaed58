"""Derivatives and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from novatorch import _C
from novatorch._core._precision import in_float32
from novatorch._core._tensor import Tensor

__all__ = ["cumulative_trapezoid", "gradient"]


@in_float32
def _along_last(values: Tensor, spacing: float | Tensor, edge_order: int) -> Tensor:
    """Inside, the slope of the parabola through a sample and its two neighbours."""
    count = values.size(-1)
    if count <= edge_order:
        raise RuntimeError(f"gradient: got {count} samples; pass more than edge_order={edge_order}")
    if not values.is_floating_point() and not values.is_complex():
        values = values.long()  # differences would wrap
    if not isinstance(spacing, Tensor) or spacing.ndim == 0:
        gaps = values.new_ones(count - 1) * spacing
    elif spacing.shape == (count,):
        gaps = spacing.diff()
    else:
        raise RuntimeError(f"gradient: got coordinates {list(spacing.shape)} for {count} samples")
    slopes = values.diff() / gaps
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        curvatures = slopes.diff() / (gaps[:-1] + gaps[1:])
        first, last = first - curvatures[..., :1] * gaps[0], last + curvatures[..., -1:] * gaps[-1]
    if isinstance(spacing, Tensor) and spacing.ndim:
        inner = (slopes[..., :-1] * gaps[1:] + slopes[..., 1:] * gaps[:-1]) / (gaps[:-1] + gaps[1:])
    else:  # the sample itself has no weight, so an infinite one does no harm
        inner = (values[..., 2:] - values[..., :-2]) / (2 * gaps[1:])
    return _C.cat([first, inner, last], -1)


def gradient(
    input: Tensor, *, spacing: Any = 1, dim: int | Sequence[int] | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The derivative along each dimension. A `spacing` is a step, or a vector of coordinates."""
    dims = range(input.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(dims)
    if len({along % max(input.ndim, 1) for along in dims}) < len(dims):
        raise RuntimeError(f"gradient: a dimension appears twice in {list(dims)}")
    if edge_order not in (1, 2) or len(spacings) != len(dims):
        raise RuntimeError(
            f"gradient: got edge_order={edge_order}, and {len(spacings)} spacings for {len(dims)} "
            "dimensions; pass 1 or 2, and one spacing for each"
        )
    return tuple(
        _along_last(input.movedim(along, -1), step, edge_order).movedim(-1, along)
        for along, step in zip(dims, spacings, strict=True)
    )


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The area under y up to each sample but the first, at the points x or every `dx`."""
    if x is not None and dx is not None:
        raise TypeError("cumulative_trapezoid: got both x and dx; pass one")
    if y.ndim == 0:
        raise RuntimeError("cumulative_trapezoid: got a 0-d y; pass samples along a dimension")
    widths: Any = 1 if dx is None else dx
    if x is not None:
        if x.size(0 if x.ndim == 1 else dim) != y.size(dim):
            raise RuntimeError(
                f"cumulative_trapezoid: got x {list(x.shape)} for y {list(y.shape)}; "
                "pass a point for each sample"
            )
        widths = x.diff() if x.ndim == 1 else x.diff(dim=dim).movedim(dim, -1)
    samples = y.movedim(dim, -1)
    return (((samples[..., :-1] + samples[..., 1:]) * widths).cumsum(-1) / 2).movedim(-1, dim)
