"""Named ranges. They are the profiler's, and so reach Nsight under NOVATORCH_NVTX=1."""

from __future__ import annotations

import threading
from typing import Any

import novatorch

_this_thread = threading.local()


def range(msg: str) -> Any:
    """A `with` block, or a decorator, of this name."""
    return novatorch.profiler.record_function(msg)


def range_push(msg: str) -> int:
    """Opens a range, and returns how many others are open."""
    ranges = vars(_this_thread).setdefault("ranges", [])
    ranges.append(range(msg))
    ranges[-1].__enter__()
    return len(ranges) - 1


def range_pop() -> int:
    """Closes the newest range, and returns how many are left, or -1 if there was none."""
    ranges = vars(_this_thread).get("ranges")
    if not ranges:
        return -1
    ranges.pop().__exit__(None, None, None)
    return len(ranges)
