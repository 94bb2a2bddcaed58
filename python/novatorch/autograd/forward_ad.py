"""There is no forward mode, but libraries ask whether a tensor takes part in one."""

from typing import NamedTuple

from novatorch._core._tensor import Tensor


class UnpackedDualTensor(NamedTuple):
    """A tensor's value, and its derivative in forward mode."""

    primal: Tensor
    tangent: Tensor | None


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The tensor itself, with no tangent."""
    return UnpackedDualTensor(tensor, None)
