"""What libraries import from PyTorch's module of this name."""

from collections.abc import Sequence

from novatorch.distributed.device_mesh import DeviceMesh
from novatorch.distributed.tensor._layout import Layout
from novatorch.distributed.tensor.placement_types import Placement


def compute_local_shape_and_global_offset(
    global_shape: Sequence[int], mesh: DeviceMesh, placements: Sequence[Placement]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of this rank's part, and where it starts in the whole."""
    return Layout.checked(mesh, placements, global_shape).region()
