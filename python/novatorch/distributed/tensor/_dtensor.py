"""DTensor. To the C library it is its local part, so fused optimizers update shards as they are."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

import novatorch
from novatorch import _C, Tensor
from novatorch._core import _overrides
from novatorch._core._overrides import DisableTorchFunctionSubclass as as_local
from novatorch.distributed.device_mesh import DeviceMesh, mesh_of_all_ranks
from novatorch.distributed.tensor._layout import Layout, moved
from novatorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

Placements = Sequence[Placement] | None


class DTensor(Tensor):
    """A tensor of which each rank holds a part. Its shape is that of the whole.

    Pointwise ops and norms work on the parts. Any other op gathers its operands, so all ranks of
    the mesh must call it, and its result is replicated.
    """

    __module__ = "novatorch.distributed.tensor"
    __torch_function__: Any = staticmethod(_overrides.disabled_torch_function)
    _is_saved_by_reduce = True
    _layout: Layout
    _origin: Any = None  # of a view of a gathered tensor: see _ops.Origin

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        raise TypeError("make a DTensor with DTensor.from_local or distribute_tensor")

    @property
    def device_mesh(self) -> DeviceMesh:
        return self._layout.mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self._layout.placements

    @property
    def _local_tensor(self) -> Tensor:
        with as_local():
            return self.detach()

    @staticmethod
    def from_local(
        local_tensor: Tensor,
        device_mesh: DeviceMesh | None = None,
        placements: Placements = None,
        *,
        run_check: bool = False,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        grad_placements: Placements = None,
    ) -> DTensor:
        """A DTensor of each rank's part. Uneven shards need `shape`. With `run_check`, replicas
        get the values of the first."""
        from novatorch.distributed.tensor._making import agree_on_replicas

        if isinstance(local_tensor, DTensor):
            raise RuntimeError("from_local: got a DTensor; pass a plain tensor")
        mesh = device_mesh or mesh_of_all_ranks()
        even = list(local_tensor.shape)
        for at, each in enumerate(Layout.checked(mesh, placements, even).placements):
            if isinstance(each, Shard):
                even[each.dim] *= mesh.size(at)
        layout = Layout.checked(mesh, placements, even if shape is None else shape)
        if layout.region()[0] != local_tensor.shape:
            raise ValueError(
                f"from_local: got a part {list(local_tensor.shape)}, but this rank's part of "
                f"{list(layout.shape)} is {list(layout.region()[0])}"
            )
        local = on_mesh_device(local_tensor, mesh)
        if run_check:
            agree_on_replicas(local, layout)
        leaving = None if grad_placements is None else layout.placed(grad_placements)
        return wrap(moved(local, layout, layout, leaving=leaving).as_subclass(Tensor), layout)

    def _local_as(self, layout: Layout, grad_placements: Placements = None) -> Tensor:
        arriving = None if grad_placements is None else layout.placed(grad_placements)
        local: Tensor = self.as_subclass(Tensor)
        return moved(local, self._layout, layout, arriving)

    def to_local(self, *, grad_placements: Placements = None) -> Tensor:
        """This rank's part. `grad_placements` says how its gradient lies, if not as it does."""
        return self._local_as(self._layout, grad_placements)

    def full_tensor(self, *, grad_placements: Placements = None) -> Tensor:
        """The whole, as a plain tensor on every rank."""
        return self._local_as(self._layout.placed(None), grad_placements)

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Placements = None,
        *,
        async_op: bool = False,
    ) -> DTensor:
        """The same values with other placements."""
        if device_mesh not in (None, self.device_mesh):
            raise NotImplementedError("redistribute: a DTensor cannot move to another mesh")
        if placements is None:
            raise RuntimeError("redistribute: pass placements")
        layout = self._layout.placed(placements)
        return wrap(self._local_as(layout), layout)

    def __repr__(self) -> str:
        return (
            f"DTensor(local_tensor={self._local_tensor!r}, device_mesh={self.device_mesh}, "
            f"placements={self.placements})"
        )

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        mesh = self.device_mesh
        placements = [next(iter(vars(each).values()), None) for each in self.placements]
        where = mesh.device_type, mesh._family, mesh.mesh_dim_names, placements, self._layout.shape
        own = {key: value for key, value in vars(self).items() if key not in ("_layout", "_origin")}
        return _rebuild, (self._local_tensor, self.requires_grad, *where, own)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Any = wrap(
            self._local_tensor.clone().requires_grad_(self.requires_grad), self._layout
        )
        memo[id(self)] = twin
        vars(twin).update(vars(self) | {"_origin": None})
        return twin


def _rebuild(
    local: Tensor,
    requires_grad: bool,
    device_type: str,
    family: Tensor,
    names: Sequence[str] | None,
    placements: Sequence[int | str | None],
    shape: Sequence[int],
    attributes: dict[str, Any],
) -> DTensor:
    kinds: dict[type, Any] = {int: Shard, str: Partial, type(None): lambda _: Replicate()}
    mesh = DeviceMesh._of(device_type, family.cpu(), names)
    layout = Layout.checked(mesh, [kinds[type(each)](each) for each in placements], shape)
    if layout.region()[0] != local.shape:
        raise RuntimeError("this DTensor was saved by another rank; use distributed.checkpoint")
    x = wrap(local.requires_grad_(requires_grad), layout)
    vars(x).update(attributes)
    return x


novatorch.serialization.add_safe_globals([_rebuild])


@functools.cache
def _take_over_calls() -> None:
    """Only once there is a DTensor, since every op of the process then looks at its arguments."""
    from novatorch.distributed.tensor._ops import dispatch

    DTensor.__torch_function__ = staticmethod(dispatch)
    _overrides.class_overrides(DTensor)


def wrap(local: Tensor, layout: Layout) -> DTensor:
    """A DTensor over the memory of `local`, with its history if it has one."""
    _take_over_calls()
    with as_local():
        x: DTensor = (
            _C._make_subclass(DTensor, local, local.requires_grad)
            if local.is_leaf
            else local.as_subclass(DTensor)
        )
    x._layout = layout
    return x


def on_mesh_device(x: Tensor, mesh: DeviceMesh) -> Tensor:
    return x if x.is_meta or x.device.type == mesh.device_type else x.to(mesh._device)
