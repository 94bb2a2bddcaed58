"""Histograms, covariances, and order statistics that pass over NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor
from novatorch._core._types import Ranked

__all__ = ["cov", "histogram", "histogramdd", "msort", "nanmedian", "nanquantile"]

_RANK_FORMULAS = {
    "linear": "r",
    "lower": "floor(r)",
    "higher": "ceil(r)",
    "nearest": "round(r)",
    "midpoint": "(floor(r) + ceil(r)) / 2",
}


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any


def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances of the rows. A column occurs `fweights` times, and weighs `aweights`."""
    if fweights is None and aweights is None:
        return _C._cov(input, correction)
    rows = _C.atleast_2d(input)
    for given, is_float in (fweights, False), (aweights, True):
        fits = given is None or (given.shape, given.is_floating_point()) == (
            rows.shape[1:],
            is_float,
        )
        if not fits or (given is not None and ((given < 0).any() or not given.any())):
            raise RuntimeError(
                f"cov: for input {list(input.shape)}, pass integer fweights and float aweights, "
                "one for each column, that are not negative and not all 0"
            )
    importance: Any = 1 if aweights is None else aweights
    weights = importance * (1 if fweights is None else fweights)
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    divisor = (total - correction * (weights * importance).sum() / total).clamp_min(0)
    return (centred @ (centred * weights).mH / divisor).squeeze()


def msort(input: Tensor) -> Tensor:
    """The values in order along the first dimension."""
    return input.sort(0).values


def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the values that are not NaN."""
    if input.numel() == 0 or input.ndim == 0:
        return input.median() if dim is None else input.median(dim, keepdim)
    if dim is None:
        middle: Tensor = nanmedian(input.flatten(), 0).values
        if not middle.requires_grad:
            return middle
        # As the largest of the lower half, so that equal values share the gradient.
        return input.where((input <= middle) | middle.isnan(), -math.inf).amax()
    last = (input == input).sum(dim, keepdim=True) - 1  # sort puts NaN behind it
    indices = input.detach().argsort(dim).gather(dim, last.clamp_min(0) // 2)
    found = input.gather(dim, indices), indices
    return Ranked(*(x if keepdim else x.squeeze(dim) for x in found))


def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    shares = _C.as_tensor(q, novatorch.float64, input.device)
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
        raise RuntimeError("nanquantile: q must be a number or a vector, from 0 to 1")
    if not input.is_floating_point() or input.numel() == 0 or interpolation not in _RANK_FORMULAS:
        raise RuntimeError(
            f"nanquantile: got {input.dtype} {list(input.shape)} and {interpolation=}; "
            f"pass at least one float, and one of {', '.join(_RANK_FORMULAS)}"
        )
    rows = input.flatten() if dim is None else _C.atleast_1d(input).movedim(dim, -1)
    last = ((rows == rows).sum(-1, keepdim=True) - 1).clamp_min(0)
    ranks = _C.evaluate(_RANK_FORMULAS[interpolation], "r", [last * shares.flatten()])
    ordered = rows.sort().values
    below, above = (ordered.gather(-1, at.long()) for at in (ranks.floor(), ranks.ceil()))
    between = below.lerp(above, ranks.frac().to(input.dtype))
    found = below.where((below == above) & below.isinf(), between).movedim(-1, 0)
    if keepdim:
        kept = [1 if dim in (None, i, i - input.ndim) else n for i, n in enumerate(input.shape)]
        found = found.reshape(len(found), *kept)
    return found if shares.ndim else found[0]


def _edges(op: str, values: Tensor, bins: int | Tensor, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        if limits is not None:
            raise TypeError(f"{op}: got both edges and a range; pass one of them")
        if bins.ndim != 1 or len(bins) < 2 or bins.dtype != values.dtype:
            raise RuntimeError(
                f"{op}: got bins of {bins.dtype} {list(bins.shape)}; pass a vector of two edges "
                f"or more in {values.dtype}"
            )
        return bins
    low, high = limits or (map(float, values.aminmax()) if len(values) else (0, 1))
    if bins < 1 or not -math.inf < low <= high < math.inf:
        raise RuntimeError(
            f"{op}: got {bins} bins from {low} to {high}; pass a finite range and a bin or more"
        )
    margin = 0.5 if low == high else 0
    return _C.linspace(
        low - margin, high + margin, bins + 1, dtype=values.dtype, device=values.device
    )


def _count(
    op: str,
    points: Tensor,
    bins: Sequence[Any],
    limits: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points [..., coordinates], and its edges along each coordinate."""
    count, leading = points.size(-1), points.shape[:-1]
    if (
        not points.is_floating_point()
        or len(bins) != count
        or (limits and len(limits) != 2 * count)
    ):
        raise RuntimeError(
            f"{op}: got {points.dtype} {list(points.shape)}, {len(bins)} sets of bins and the "
            f"range {limits}; pass floats, with bins and two limits for each coordinate"
        )
    if weight is None:
        weight = points.new_ones(leading, dtype=novatorch.int64)
    elif weight.dtype != points.dtype or weight.numel() != leading.numel():
        raise RuntimeError(
            f"{op}: got a weight of {weight.dtype} {list(weight.shape)}; "
            f"pass {points.dtype} {list(leading)}"
        )
    weight, all_edges = weight.detach().flatten(), []
    cells, volumes = _C.zeros_like(weight, dtype=novatorch.int64), points.new_ones(())
    for i, values in enumerate(points.detach().reshape(len(weight), count).unbind(1)):
        edges = _edges(op, values, bins[i], limits and limits[2 * i : 2 * i + 2])
        cells = cells * (len(edges) - 1) + _C.bucketize(values, edges[1:-1], right=True)
        weight = weight.where((values >= edges[0]) & (values <= edges[-1]), 0)
        volumes = volumes[..., None] * edges.diff()
        all_edges.append(edges)
    sums = weight.new_zeros(volumes.numel()).index_add_(0, cells, weight).view(volumes.shape)
    return (sums / sums.sum().double() / volumes if density else sums).to(points.dtype), all_edges


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count or the weight in each bin, and the edges. The last bin includes its right edge."""
    counts, (edges,) = _count("histogram", input.unsqueeze(-1), [bins], range, weight, density)
    return Histogram(counts, edges)


def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """`histogram` of points whose coordinates are the last dimension."""
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: got {list(input.shape)}; pass [..., points, coordinates]")
    each = [bins] * input.size(-1) if isinstance(bins, int) else bins
    counts, edges = _count("histogramdd", input, each, range, weight, density)
    return Histogram(counts, tuple(edges))
