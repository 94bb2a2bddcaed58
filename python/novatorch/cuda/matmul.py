"""Which kernel multiplies matrices on a GPU. Normally the library chooses."""

import contextlib
import os
from collections.abc import Iterator

from novatorch import _C

_forced: list[str] = []


def kernels() -> list[str]:
    """The name of every kernel, whether or not this GPU can run it."""
    return _C._matmul_kernels()


def last_kernel() -> str | None:
    """The kernel of this thread's latest matmul on a GPU."""
    return _C._last_matmul_kernel() or None


@contextlib.contextmanager
def force_kernel(name: str) -> Iterator[None]:
    """Inside the block, every thread uses this kernel for the matmuls that it can do.

    `name` is one of `kernels()`, a family such as "mma", or "own" for all but the libraries.
    Enter and leave the block while no other thread multiplies.
    """
    _C._force_matmul_kernel(name)
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()
        _C._force_matmul_kernel(_forced[-1] if _forced else os.environ.get("NOVATORCH_MATMUL", ""))
