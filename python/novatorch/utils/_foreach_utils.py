"""Sorting tensors into the groups that one `_foreach` op can take. Optimizers of others use it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from novatorch import Tensor


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Tensor | None]], with_indices: bool = False
) -> dict[tuple[Any, Any], tuple[list[list[Any]], list[int]]]:
    """For each (device, dtype) in the first list, the items of every list at those positions, and
    with `with_indices` the positions. An empty list stays empty."""
    positions: dict[tuple[Any, Any], list[int]] = {}
    for i, x in enumerate(tensorlistlist[0]):
        if x is None:
            raise RuntimeError("the first list must hold only tensors")
        positions.setdefault((x.device, x.dtype), []).append(i)
    return {
        key: (
            [[items[i] for i in chosen] if items else [] for items in tensorlistlist],
            chosen if with_indices else [],
        )
        for key, chosen in positions.items()
    }
