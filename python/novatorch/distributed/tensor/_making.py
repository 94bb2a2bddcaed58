"""Making DTensors from whole tensors, or from nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributed import _collectives
from novatorch.distributed._group import get_global_rank
from novatorch.distributed.device_mesh import DeviceMesh, mesh_of_all_ranks
from novatorch.distributed.tensor._dtensor import DTensor, Placements, on_mesh_device, wrap
from novatorch.distributed.tensor._layout import Layout, moved


def _broadcast_along(x: Tensor, mesh: DeviceMesh, at: int, source: int) -> None:
    if not x.is_meta:
        group = mesh.get_group(at)
        _collectives.broadcast(x, get_global_rank(group, source), group)


def agree_on_replicas(local: Tensor, layout: Layout) -> None:
    """Gives each replica the values of the first."""
    for at, each in enumerate(layout.placements):
        if each.is_replicate():
            _broadcast_along(local, layout.mesh, at, 0)


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh | None = None,
    placements: Placements = None,
    *,
    src_data_rank: int | None = 0,
) -> DTensor:
    """A leaf with the values of the mesh's rank `src_data_rank`. With None, each rank takes its
    part of its own tensor, and nothing is sent."""
    mesh = device_mesh or mesh_of_all_ranks()
    layout = Layout.checked(mesh, placements, tensor.shape)
    if isinstance(tensor, DTensor):
        if tensor._layout != layout:
            raise ValueError("distribute_tensor: this DTensor lies otherwise; call redistribute")
        return tensor
    if not tensor.is_leaf:
        raise RuntimeError("distribute_tensor: got a tensor with a history; pass a leaf")
    whole = tensor.detach()
    if src_data_rank is not None and not whole.is_meta:
        whole = whole.to(mesh._device, copy=True)
        for at in range(mesh.ndim):
            _broadcast_along(whole, mesh, at, src_data_rank)
    local = on_mesh_device(moved(whole, layout.placed(None), layout), mesh)
    return wrap(local.requires_grad_(tensor.requires_grad), layout)


def empty(
    *size: Any,
    dtype: novatorch.dtype | None = None,
    requires_grad: bool = False,
    device_mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DTensor:
    """A DTensor with no values yet."""
    mesh = device_mesh or mesh_of_all_ranks()
    layout = Layout.checked(mesh, placements, novatorch.empty(*size, device="meta").shape)
    local = novatorch.empty(layout.region()[0], dtype=dtype, device=mesh._device)
    return wrap(local.requires_grad_(requires_grad), layout)


def _filled_by(method: str, *arguments: Any) -> Callable[..., DTensor]:
    def make(*size: Any, **options: Any) -> DTensor:
        """Takes the arguments of `empty`."""
        x = empty(*size, **options)
        getattr(x.detach(), method)(*arguments)
        return x

    return make


zeros, ones = _filled_by("fill_", 0), _filled_by("fill_", 1)
rand, randn = _filled_by("uniform_"), _filled_by("normal_")


def full(size: Sequence[int], fill_value: Any, **options: Any) -> DTensor:
    """A DTensor of one value. It takes the options of `empty`."""
    dtype = options.pop("dtype", None) or novatorch.tensor(fill_value, device="cpu").dtype
    return _filled_by("fill_", fill_value)(size, dtype=dtype, **options)
