"""What code inside a data set can learn about where it runs."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import novatorch


class WorkerInfo(NamedTuple):
    """A worker process: its number, how many there are, its seed and its copy of the data set."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _ThreadState(threading.local):
    # What random transforms draw from. A prefetching thread has a generator of its own, so that its
    # draws do not interleave, by timing, with those of the training loop.
    generator: novatorch.Generator | None = None


this_worker: WorkerInfo | None = None
this_thread = _ThreadState()


def get_worker_info() -> WorkerInfo | None:
    """Describe this DataLoader worker, or return None outside one."""
    return this_worker
