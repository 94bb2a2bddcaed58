"""Many parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from novatorch import Tensor, cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their values, one parameter after the other."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter refer to its part of the vector."""
    offset = 0
    for parameter in parameters:
        parameter.data = vec.detach().narrow(0, offset, parameter.numel()).view(parameter.shape)
        offset += parameter.numel()
