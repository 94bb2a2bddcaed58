"""Kernels of your own, in CUDA C++."""

from __future__ import annotations

from collections.abc import Sequence

from novatorch import _C
from novatorch._core._tensor import Tensor


class Kernel:
    """The `extern "C" __global__` function `name` of `source`, compiled for the current GPU.

    A source that does not compile raises NvrtcError. What was compiled before comes from the cache.
    """

    def __init__(self, source: str, name: str) -> None:
        self.source = source
        self.name = name
        self._handle = _C._compile_kernel(source, name)

    def __call__(
        self,
        *arguments: Tensor | float | None,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared_bytes: int = 0,
    ) -> None:
        """Launches `grid` blocks of `block` threads on the current stream.

        A pointer takes a contiguous GPU tensor of its type, or None. Unless it points to const,
        the tensor counts as changed in place. Other parameters take numbers.
        """
        _C._launch_kernel(self._handle, grid, block, shared_bytes, arguments)

    def __reduce__(self) -> tuple[type[Kernel], tuple[str, str]]:
        return type(self), (self.source, self.name)

    def __repr__(self) -> str:
        return f"<novatorch.cuda.Kernel {self.name}>"
