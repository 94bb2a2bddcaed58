"""The cache of compiled kernels on disk, which all of a user's processes share."""

from __future__ import annotations

import os
from typing import NamedTuple

from novatorch import _C


class Stats(NamedTuple):
    """`folder` is None if there is no place for a cache. A miss is a compilation.

    `hits`, `misses` and `evictions` are this process's. The totals are those of all processes since
    the cache was last cleared.
    """

    folder: str | None
    entries: int
    bytes: int
    max_entries: int
    max_bytes: int
    max_days: int
    hits: int
    misses: int
    evictions: int
    total_hits: int
    total_misses: int
    total_evictions: int


def stats() -> Stats:
    """Where the cache is, what it holds, its limits and its counts."""
    folder, numbers = _C._kernel_cache_stats()
    return Stats(folder, *numbers)


def clear() -> int:
    """Removes every kernel, and returns how many. Running programs keep those they have loaded."""
    return _C._kernel_cache_clear()


def export(folder: str | os.PathLike[str]) -> int:
    """Copies every kernel into `folder`, for NOVATORCH_KERNELS, and returns how many."""
    return _C._kernel_cache_export(folder)
