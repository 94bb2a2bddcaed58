"""`associative_scan`, which state-space models call when they are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.utils._pytree import tree_map


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    pairs = novatorch.stack([even[: len(odd)], odd], 1).flatten(0, 1)
    return novatorch.cat([pairs, even[len(odd) :]])


def _scan(combine: Callable[[Any, Any], Any], xs: Any, length: int) -> Any:
    """Scans the sums of neighbouring pairs, so the work is linear and the depth logarithmic."""
    if length < 2:
        return xs

    def part(tree: Any, *where: int | None) -> Any:
        return tree_map(lambda x: x[slice(*where)], tree)

    odd = _scan(combine, combine(part(xs, 0, -1, 2), part(xs, 1, None, 2)), length // 2)
    even = combine(part(odd, (length - 1) // 2), part(xs, 2, None, 2))
    return tree_map(lambda x, e, o: _interleave(novatorch.cat([x[:1], e]), o), xs, even, odd)


def associative_scan(
    combine_fn: Callable[[Any, Any], Any],
    xs: Any,
    dim: int,
    reverse: bool = False,
    combine_mode: str = "pointwise",
) -> Any:
    """The running results of `combine_fn` along `dim`, for a tensor or a nest of them."""
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(
            f"associative_scan: got combine_mode={combine_mode!r}; pass 'pointwise' or 'generic'"
        )
    lengths: set[int] = set()

    def to_front(x: Tensor) -> Tensor:
        lengths.add(x.shape[dim])
        return (x.flip(dim) if reverse else x).movedim(dim, 0)

    xs = tree_map(to_front, xs)
    if len(lengths) != 1:
        raise ValueError(f"associative_scan: got lengths {sorted(lengths)}; they must be the same")
    combine = combine_fn if combine_mode == "pointwise" else novatorch.vmap(combine_fn)
    results = _scan(combine, xs, lengths.pop())
    return tree_map(lambda x: (x.flip(0) if reverse else x).movedim(0, dim), results)
