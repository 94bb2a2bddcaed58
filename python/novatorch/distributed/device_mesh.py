"""The ranks of a job as an array, with a process group along each of its dimensions."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch.distributed import _group
from novatorch.distributed._group import ProcessGroup

__all__ = ["DeviceMesh", "init_device_mesh"]


def default_device_type() -> str:
    return "cuda" if novatorch.cuda.is_available() else "cpu"


def _join_job(device_type: str) -> None:
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"a mesh's device_type is {device_type!r}; pass 'cpu' or 'cuda'")
    if device_type == "cuda" and novatorch.cuda.current_device() == 0:
        novatorch.cuda.set_device(int(os.getenv("LOCAL_RANK", "0")) % novatorch.cuda.device_count())
    if not _group.is_initialized():
        _group.init_process_group("nccl" if device_type == "cuda" else "gloo")


class DeviceMesh:
    """An array of ranks. Every rank of the job must make it, since it makes process groups."""

    def __init__(
        self, device_type: str, mesh: Any, *, mesh_dim_names: Sequence[str] | None = None
    ) -> None:
        _join_job(device_type)
        ranks = novatorch.as_tensor(mesh, dtype=novatorch.int32, device="cpu")
        self._describe(device_type, ranks[None], mesh_dim_names)
        self._make_groups()

    def _describe(self, device_type: str, family: Tensor, names: Sequence[str] | None) -> None:
        """`family` has this mesh and, if it is a slice, those of the other ranks."""
        ndim, rank = family.ndim - 1, _group.get_rank()
        if family.unique().numel() != family.numel():
            raise RuntimeError(f"a mesh cannot have a rank twice, as {family[0].tolist()} does")
        if names is not None and not len(names) == len(set(names)) == ndim:
            raise RuntimeError(f"got the names {names} for {ndim} dimensions; pass one for each")
        places = (family == rank).nonzero().tolist()
        self.device_type, self._family = device_type, family
        self.mesh_dim_names = None if names is None else tuple(names)
        self.mesh = family[places[0][0] if places else 0]
        self.shape, self.ndim = tuple(self.mesh.shape), ndim
        self._coordinate: tuple[int, ...] | None = tuple(places[0][1:]) if places else None
        self._key = device_type, self.shape, tuple(self.mesh.flatten().tolist())
        self._lines = [  # the ranks that differ from this one along each dimension
            tuple(self.mesh[(*at[1 : d + 1], slice(None), *at[d + 2 :])].tolist())
            for at in places
            for d in range(ndim)
        ]
        self._flattened: dict[str, DeviceMesh] = {}
        self._root = self

    @classmethod
    def _of(cls, device_type: str, family: Tensor, names: Sequence[str] | None) -> DeviceMesh:
        """A mesh whose groups exist already, or are yet to be made."""
        mesh = object.__new__(cls)
        mesh._describe(device_type, family, names)
        return mesh

    def _make_groups(self) -> None:
        groups = _group.chosen(None).groups_by_ranks
        for dim, size in enumerate(self.shape):
            for line in self._family.movedim(dim + 1, -1).reshape(-1, size).tolist():
                if line != sorted(line):
                    raise NotImplementedError(f"a mesh's ranks must ascend, and {line} do not")
                if tuple(line) not in groups:
                    groups[tuple(line)] = _group.new_group(line)

    def _derived(self, family: Tensor, names: Sequence[str] | None) -> DeviceMesh:
        mesh = self._of(self.device_type, family, names)
        mesh._root = self._root
        mesh._make_groups()
        return mesh

    @staticmethod
    def from_group(
        group: ProcessGroup | Sequence[ProcessGroup],
        device_type: str,
        mesh: Any = None,
        *,
        mesh_dim_names: Sequence[str] | None = None,
    ) -> DeviceMesh:
        """A mesh over groups that exist, one for each dimension. Several need `mesh`."""
        groups = [group] if isinstance(group, ProcessGroup) else group
        ranks = list(groups[0].members) if mesh is None else mesh
        family = novatorch.as_tensor(ranks, dtype=novatorch.int32, device="cpu")[None]
        made = DeviceMesh._of(device_type, family, mesh_dim_names)
        if made._lines != [tuple(each.members) for each in groups]:
            raise ValueError(f"from_group: the groups are not the dimensions of the mesh {ranks}")
        for each in groups:
            _group.chosen(None).groups_by_ranks.setdefault(tuple(each.members), each)
        return made

    def _dim(self, mesh_dim: int | str | None) -> int:
        if mesh_dim is None and self.ndim > 1:
            raise RuntimeError(f"the mesh has {self.ndim} dimensions; pass mesh_dim")
        if not isinstance(mesh_dim, str):
            return mesh_dim or 0
        if mesh_dim not in (self.mesh_dim_names or ()):
            raise KeyError(f"the mesh has no dimension {mesh_dim!r}, only {self.mesh_dim_names}")
        return (self.mesh_dim_names or ()).index(mesh_dim)

    def __getitem__(self, mesh_dim_names: str | Sequence[str]) -> DeviceMesh:
        """This rank's slice along the dimensions of those names."""
        names = (mesh_dim_names,) if isinstance(mesh_dim_names, str) else tuple(mesh_dim_names)
        if names == self.mesh_dim_names:
            return self
        merged = {name: mesh for name, mesh in self._root._flattened.items() if name in names}
        parts = [merged[name]._parts if name in merged else (name,) for name in names]
        dims = [[self._dim(name) + 1 for name in part] for part in parts]
        kept = [dim for part in dims for dim in part]
        moved = self._family.movedim(kept, list(range(-len(kept), 0)))
        sizes = [math.prod(self._family.shape[dim] for dim in part) for part in dims]
        return self._derived(moved.reshape(-1, *sizes), names)

    def _flatten(self, mesh_dim_name: str | None = None) -> DeviceMesh:
        """The same ranks in one dimension, whose name the root mesh then answers to."""
        parts = self.mesh_dim_names or ()
        name = mesh_dim_name or "_".join(parts)
        if parts == (name,):
            return self
        flat = self._root._flattened[name] = self._derived(self._family.flatten(1), (name,))
        flat._parts = parts
        return flat

    _parts: tuple[str, ...]  # of a flattened mesh: the names of what it joins

    def size(self, mesh_dim: int | None = None) -> int:
        return math.prod(self.shape) if mesh_dim is None else self.shape[mesh_dim]

    def get_rank(self) -> int:
        """This rank's number in the whole job."""
        return _group.get_rank()

    def get_coordinate(self) -> tuple[int, ...] | None:
        """Where this rank is in the mesh, if it is in it."""
        return self._coordinate

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        """Where this rank is along one dimension."""
        return self.get_group(mesh_dim).rank()

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        """The group of the ranks that differ from this one only along that dimension."""
        if mesh_dim in self._root._flattened and mesh_dim not in (self.mesh_dim_names or ()):
            return self._root._flattened[str(mesh_dim)].get_group()
        if self._coordinate is None:
            raise RuntimeError(f"rank {self.get_rank()} is not in {self}")
        line = self._lines[self._dim(mesh_dim)]
        if line not in _group.chosen(None).groups_by_ranks:
            raise RuntimeError(f"this job has not made {self}; call init_device_mesh first")
        return _group.chosen(None).groups_by_ranks[line]

    def get_all_groups(self) -> list[ProcessGroup]:
        return [self.get_group(dim) for dim in range(self.ndim)]

    @property
    def _device(self) -> novatorch.device:
        index = novatorch.cuda.current_device() if self.device_type == "cuda" else None
        return novatorch.device(self.device_type, index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __deepcopy__(self, memo: object) -> DeviceMesh:
        return self

    def __repr__(self) -> str:
        names = f", mesh_dim_names={self.mesh_dim_names}" if self.mesh_dim_names else ""
        return f"DeviceMesh({self.device_type!r}, {self.mesh.tolist()}{names})"


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """All ranks in that shape. It joins the job and picks the local rank's GPU, if none has."""
    _join_job(device_type)
    size = _group.get_world_size()
    if math.prod(mesh_shape) != size:
        raise RuntimeError(f"init_device_mesh: got the shape {mesh_shape} for {size} ranks")
    ranks = novatorch.arange(size, device="cpu").view(tuple(mesh_shape))
    return DeviceMesh(device_type, ranks, mesh_dim_names=mesh_dim_names)


def mesh_of_all_ranks() -> DeviceMesh:
    """The mesh that is meant where none is passed."""
    _join_job(default_device_type())
    return init_device_mesh(default_device_type(), (_group.get_world_size(),))
