"""Tensors that are spread over the ranks of a mesh."""

from novatorch.distributed.device_mesh import DeviceMesh, init_device_mesh
from novatorch.distributed.tensor._dtensor import DTensor
from novatorch.distributed.tensor._making import (
    distribute_tensor,
    empty,
    full,
    ones,
    rand,
    randn,
    zeros,
)
from novatorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

__all__ = [
    "DTensor",
    "DeviceMesh",
    "Partial",
    "Placement",
    "Replicate",
    "Shard",
    "distribute_tensor",
    "empty",
    "full",
    "init_device_mesh",
    "ones",
    "rand",
    "randn",
    "zeros",
]
