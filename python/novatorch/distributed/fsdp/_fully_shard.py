"""`fully_shard`, and the methods that it gives a module."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn

import novatorch
from novatorch import nn
from novatorch.distributed._group import ProcessGroup
from novatorch.distributed.device_mesh import DeviceMesh, mesh_of_all_ranks
from novatorch.distributed.fsdp._parameter import ShardedParameter
from novatorch.distributed.fsdp._policies import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    OffloadPolicy,
)
from novatorch.distributed.fsdp._schedule import schedule
from novatorch.distributed.fsdp._unit import Unit
from novatorch.distributed.tensor import DTensor, Replicate, Shard
from novatorch.distributed.tensor._layout import Layout


class UnshardHandle:
    """A gather that has begun."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    def wait(self) -> None:
        """Gives the module its whole parameters."""
        self._unit.unshard()


class FSDPModule:
    """A base that `fully_shard` adds to a module's class."""

    _fsdp_unit: Unit

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A container makes another of its class when it is sliced, which is not sharded."""
        return cls.__bases__[-1](*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("a sharded module cannot be copied or pickled; use its state_dict")

    def _fsdp_units(self, recurse: bool) -> Iterator[Unit]:
        modules = self.modules() if recurse else [self]  # type: ignore[attr-defined]
        return (module._fsdp_unit for module in modules if isinstance(module, FSDPModule))

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.reshard()
        return super()._apply(*args, **kwargs)  # type: ignore[misc]

    def reshard(self) -> None:
        """Frees this module's whole parameters, and gives it the shards back."""
        self._fsdp_unit.reshard()

    def unshard(self, async_op: bool = False) -> UnshardHandle | None:
        """Gathers this module's parameters, but not those of sharded modules inside it."""
        self._fsdp_unit.drop_if_outdated()
        self._fsdp_unit.prefetch()
        if async_op:
            return UnshardHandle(self._fsdp_unit)
        self._fsdp_unit.unshard()
        return None

    def set_requires_gradient_sync(
        self, requires_gradient_sync: bool, *, recurse: bool = True
    ) -> None:
        """While it is off, whole gradients add up on each rank, and nothing is reduced."""
        for unit in self._fsdp_units(recurse):
            unit.reduces = unit.reduces_over_replicas = requires_gradient_sync

    def set_requires_all_reduce(self, requires_all_reduce: bool, *, recurse: bool = True) -> None:
        """While it is off, a hybrid mesh reduces within each replica but not among them."""
        for unit in self._fsdp_units(recurse):
            unit.reduces_over_replicas = requires_all_reduce

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        """Changes that argument of `fully_shard`."""
        for unit in self._fsdp_units(recurse):
            unit.reshard()
            unit.reshard_after_forward = bool(reshard_after_forward)

    def set_reshard_after_backward(
        self, reshard_after_backward: bool, *, recurse: bool = True
    ) -> None:
        """While it is off, the next forward pass needs no gather."""
        for unit in self._fsdp_units(recurse):
            unit.reshard_after_backward = reshard_after_backward

    def set_modules_to_forward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """The modules whose gathers overlap this one's forward pass. By default it is the next."""
        self._fsdp_unit.forward_prefetch = [module._fsdp_unit for module in modules]

    def set_modules_to_backward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """The same for its backward pass."""
        self._fsdp_unit.backward_prefetch = [module._fsdp_unit for module in modules]

    def set_gradient_divide_factor(self, factor: float) -> None:
        """Divides the sum of this module's gradients by `factor`, not by the number of ranks."""
        self._fsdp_unit.divide_factor = factor

    set_reduce_scatter_divide_factor = set_gradient_divide_factor

    def set_is_last_backward(self, is_last_backward: bool) -> None:
        """A hint about speed. Every backward pass here waits for its reductions."""


@functools.cache
def _sharded_class(cls: type) -> type:
    return type(f"FSDP{cls.__name__}", (FSDPModule, cls), {})


def _managed_modules(roots: Sequence[nn.Module]) -> list[nn.Module]:
    """Those that no earlier call has taken."""
    found, pending = dict.fromkeys(roots), list(roots)
    for module in pending:
        fresh = [m for m in module.children() if not isinstance(m, FSDPModule) and m not in found]
        found |= dict.fromkeys(fresh)
        pending += fresh
    return list(found)


def _resharding(setting: bool | int | None, mesh: DeviceMesh) -> bool | ProcessGroup | None:
    if setting is None or isinstance(setting, bool):
        return setting
    ranks = mesh.shape[-1]
    if not isinstance(setting, int) or setting < 1 or ranks % setting:
        raise ValueError(f"reshard_after_forward is {setting}; pass a bool, or a factor of {ranks}")
    if setting in (1, ranks):
        return setting > 1
    return mesh._derived(mesh._family.reshape(-1, setting), None).get_group()


def _check_shardable(parameter: nn.Parameter, module: nn.Module, name: str) -> None:
    label = f"fully_shard: {type(module).__name__}.{name}"
    if isinstance(parameter, DTensor):
        raise NotImplementedError(f"{label} is a DTensor already; there is no tensor parallelism")
    if parameter.ndim == 0:
        raise ValueError(f"{label} is a scalar, which cannot be sharded; give it the shape (1,)")
    if hasattr(parameter, "_was_sharded"):
        raise ValueError(
            f"{label} is tied to a parameter that an earlier call has sharded; pass both of their "
            "modules in one list, or leave them to a module that holds both"
        )


def _hook_into(module: nn.Module, unit: Unit) -> None:
    def before(module: nn.Module, args: Any, kwargs: Any) -> Any:
        return schedule.before_forward(unit, module, (args, kwargs))

    def after(module: nn.Module, args: Any, result: Any) -> Any:
        return schedule.after_forward(unit, module, result)

    vars(module)["_fsdp_unit"] = unit
    module.__class__ = _sharded_class(type(module))  # type: ignore[arg-type]
    module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
    module.register_forward_hook(after, always_call=True)


def fully_shard(
    module: Any,
    *,
    mesh: DeviceMesh | None = None,
    reshard_after_forward: bool | int | None = None,
    shard_placement_fn: Callable[[nn.Parameter], Shard | None] | None = None,
    mp_policy: MixedPrecisionPolicy = MixedPrecisionPolicy(),  # noqa: B008
    offload_policy: OffloadPolicy = OffloadPolicy(),  # noqa: B008
    ignored_params: Collection[nn.Parameter] | None = None,
) -> Any:
    """Shards the parameters of a module, or of a list of them, in place. Returns `module`.

    Call it on each layer and then on the model, which takes what is left. A call's parameters
    become DTensors, and are gathered while its module runs. Each rank keeps its part of its own
    values, so all must have the same.

    A mesh of two dimensions replicates along the first and shards along the second. With
    `reshard_after_forward`, which by default holds for all but the outermost module, the parameters
    are freed between the two passes. A number keeps them sharded over that many ranks.
    """
    roots = [module] if isinstance(module, nn.Module) else list(module)
    for root in roots:
        if isinstance(root, FSDPModule) or type(root).forward is nn.Module.forward:
            raise ValueError(
                f"fully_shard: got a {type(root).__name__}; pass a module that has a forward and "
                "is not sharded yet"
            )
    mesh = mesh or mesh_of_all_ranks()
    if mesh.ndim not in (1, 2):
        raise ValueError(f"fully_shard: got {mesh}; pass a mesh of one or two dimensions")
    resharding = _resharding(reshard_after_forward, mesh)
    modules, ignored = _managed_modules(roots), set(ignored_params or ())
    owners: dict[nn.Parameter, list[tuple[nn.Module, str]]] = {}
    for each in modules:
        for name, parameter in each._parameters.items():
            if parameter is not None and parameter not in ignored:
                _check_shardable(parameter, each, name)
                owners.setdefault(parameter, []).append((each, name))

    offloads = isinstance(offload_policy, CPUOffloadPolicy)
    pinned = getattr(offload_policy, "pin_memory", False) and mesh.device_type == "cuda"
    device = novatorch.device("cpu") if offloads else mesh._device
    parameters = []
    while owners:  # each original is let go as soon as it is sharded
        original = next(iter(owners))
        shard = (shard_placement_fn and shard_placement_fn(original)) or Shard(0)
        layout = Layout.checked(mesh, [Replicate(), shard][-mesh.ndim :], original.shape)
        parameters.append(ShardedParameter(original, owners.pop(original), layout, device, pinned))
        vars(original)["_was_sharded"] = True

    unit = Unit(roots, parameters, mesh, mp_policy, schedule.note_gradient)
    unit.reshard_after_forward = resharding
    for each in modules:
        for name, buffer in each._buffers.items():
            if buffer is not None and not buffer.is_meta:
                each._buffers[name] = buffer.to(unit.device)
        if each._parameters:
            each.register_state_dict_pre_hook(lambda *_: unit.reshard())
            each.register_load_state_dict_pre_hook(lambda *_: unit.reshard())
    for root in roots:
        _hook_into(root, unit)
    return module


def register_fsdp_forward_method(module: nn.Module, method_name: str) -> None:
    """Makes another method, such as `generate`, gather the parameters as `forward` does. A module
    that is not sharded is left alone."""
    if not isinstance(module, FSDPModule):
        return
    method, unit = getattr(module, method_name), module._fsdp_unit

    @functools.wraps(method)
    def gathering(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = None
        try:
            args, kwargs = schedule.before_forward(unit, self, (args, kwargs))
            result = method(*args, **kwargs)
        finally:
            result = schedule.after_forward(unit, self, result)
        return result

    setattr(module, method_name, types.MethodType(gathering, module))
