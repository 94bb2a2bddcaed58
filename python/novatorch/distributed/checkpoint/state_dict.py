"""The states of models and optimizers by parameter name, whether they are sharded or wrapped."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import novatorch
from novatorch import Tensor, distributed, nn
from novatorch._core._nested import map_tensors
from novatorch.compiler import OptimizedModule
from novatorch.distributed.algorithms._checkpoint.checkpoint_wrapper import ActivationWrapper
from novatorch.distributed.fsdp import FSDPModule
from novatorch.distributed.tensor import DTensor, distribute_tensor
from novatorch.optim import Optimizer

State = dict[str, Any]
Optimizers = Optimizer | Iterable[Optimizer]


@dataclass(kw_only=True)
class StateDictOptions:
    """With `full_state_dict`, tensors are whole and plain; with `cpu_offload` too, only rank 0 gets
    any. With `broadcast_from_rank0`, only rank 0 need pass a whole state, which is sent one tensor
    at a time."""

    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    strict: bool = True
    broadcast_from_rank0: bool = False
    flatten_optimizer_state_dict: bool = False


def _without_wrappers(model: nn.Module, key: str) -> str:
    """A key as it would be without `compile`, DistributedDataParallel and checkpoint_wrapper."""
    kept = []
    owner: Any = model
    for part in key.split("."):
        if isinstance(owner, ActivationWrapper) and part not in owner._modules:
            owner = owner._innermost()  # a state's keys leave these wrappers out already
        if not isinstance(
            owner, OptimizedModule | nn.parallel.DistributedDataParallel | ActivationWrapper
        ):
            kept.append(part)
        owner = getattr(owner, "_modules", {}).get(part)
    return ".".join(kept)


def _exported(state: State, options: StateDictOptions) -> State:
    has_rank = distributed.is_initialized() and distributed.get_rank() > 0
    keeps = not (options.full_state_dict and options.cpu_offload and has_rank)

    def convert(x: Tensor) -> Tensor | None:
        x = x.full_tensor() if options.full_state_dict and isinstance(x, DTensor) else x
        return None if not keeps else x.cpu() if options.cpu_offload else x

    converted: State = map_tensors(convert, state)
    return converted if keeps else {}


def _placed_as(value: Any, own: Any) -> Any:
    """This rank's part of a whole tensor, on the device of the tensor that it is to replace."""
    if not isinstance(own, DTensor) or isinstance(value, DTensor) or not isinstance(value, Tensor):
        return value
    part = distribute_tensor(value.detach(), own.device_mesh, own.placements, src_data_rank=None)
    return part if own.is_meta else part.to(own.device)


@dataclass
class _Announced:
    """Stands for a tensor that rank 0 is about to send."""

    shape: tuple[int, ...]
    dtype: novatorch.dtype


def _imported(given: State | None, own: State, options: StateDictOptions) -> State:
    """`given`, with its tensors sharded as those at the same place in `own` are."""

    def walk(value: Any, source: Any, like: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: walk(
                    item, source and source[key], like.get(key) if isinstance(like, dict) else None
                )
                for key, item in value.items()
            }
        if isinstance(value, _Announced):
            empty = novatorch.empty(value.shape, dtype=value.dtype, device="cpu")
            value = empty if source is None else source.detach()
            distributed.broadcast(value, 0)
        return _placed_as(value, like)

    if not (options.broadcast_from_rank0 and distributed.is_initialized()):
        return walk(given or {}, None, own)
    if not options.full_state_dict:
        raise ValueError("broadcast_from_rank0 needs full_state_dict=True")

    def outline(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: outline(item) for key, item in value.items()}
        return _Announced(tuple(value.shape), value.dtype) if isinstance(value, Tensor) else value

    source = given if distributed.get_rank() == 0 else None
    announced = [outline(source)]
    distributed.broadcast_object_list(announced, 0)
    return walk(announced[0] or {}, source, own)


# ---- Models ----


def _frozen_names(model: nn.Module) -> set[str]:
    named = model.named_parameters(remove_duplicate=False)
    return {_without_wrappers(model, name) for name, p in named if not p.requires_grad}


def get_model_state_dict(model: nn.Module, *, options: StateDictOptions | None = None) -> State:
    """`state_dict`, with keys that do not name the wrappers of the model."""
    options = options or StateDictOptions()
    state = {_without_wrappers(model, key): x for key, x in model.state_dict().items()}
    frozen = _frozen_names(model) if options.ignore_frozen_params else ()
    return _exported({key: x for key, x in state.items() if key not in frozen}, options)


def set_model_state_dict(
    model: nn.Module, model_state_dict: State, *, options: StateDictOptions | None = None
) -> Any:
    """`load_state_dict` for such keys. With `full_state_dict`, keys may be absent, and tensors on
    the meta device are replaced."""
    options, own = options or StateDictOptions(), model.state_dict()
    keys = {_without_wrappers(model, key): key for key in own}
    given = _imported(model_state_dict, {name: own[key] for name, key in keys.items()}, options)
    state = {keys.get(name, name): value for name, value in given.items()}
    if options.ignore_frozen_params:
        state = {keys[name]: own[keys[name]] for name in _frozen_names(model)} | state
    if not options.full_state_dict:
        return model.load_state_dict(state, options.strict)
    tensors = {key: x for key, x in own.items() if isinstance(x, Tensor)}
    assign = any(x.is_meta for x in tensors.values())
    devices = (
        x.device_mesh._device if x.is_meta and isinstance(x, DTensor) else x.device
        for x in tensors.values()
    )
    if assign and (device := next((each for each in devices if each.type != "meta"), None)):
        state |= {key: state[key].to(device) for key in tensors if key in state}
    return model.load_state_dict(own | state, options.strict, assign)


# ---- Optimizers ----


def _first_states(optimizer: Optimizer, parameters: list[Tensor]) -> dict[Tensor, State]:
    """What a step with no effect gives these parameters. The optimizer is left as it was."""
    groups, state = optimizer.param_groups, optimizer.state
    gradients = [parameter.grad for parameter in parameters]
    chosen = set(parameters)
    optimizer.state = type(state)(dict)
    optimizer.param_groups = [
        group
        | {name: group[name] * 0 for name in ("lr", "weight_decay") if group.get(name)}
        | {"params": [p for p in group["params"] if p in chosen]}
        for group in groups
    ]
    try:
        for parameter in parameters:
            parameter.grad = novatorch.zeros_like(parameter)
        with novatorch.no_grad():
            inspect.unwrap(type(optimizer).step)(optimizer)  # without the hooks
        first = optimizer.state
    finally:
        optimizer.param_groups, optimizer.state = groups, state
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
    return {
        p: own | ({"step": own["step"] * 0} if "step" in own else {}) for p, own in first.items()
    }


def _missing_states(optimizer: Optimizer) -> dict[Tensor, State]:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    lacking = [p for p in parameters if p.requires_grad and not optimizer.state.get(p)]
    return _first_states(optimizer, lacking) if lacking else {}


def _init_optim_state(optim: Optimizer) -> None:
    """PyTorch's tutorial imports it."""
    optim.state.update(_missing_states(optim))


def state_dict_with_all_entries(optimizer: Optimizer) -> State:
    """Loading fills only what is there, so parameters that have had no step get a first state."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    first, state = _missing_states(optimizer), optimizer.state_dict()
    state["state"] |= {at: first[p] for at, p in enumerate(parameters) if p in first}
    return state


def _each(optimizers: Optimizers) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _names_in(optimizer: Optimizer, model: nn.Module) -> list[str]:
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
    names = {p: _without_wrappers(model, name) for name, p in model.named_parameters()}
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if not all(p in names for p in parameters):
        raise RuntimeError(
            "the optimizer has parameters that the model lacks; make it after fully_shard"
        )
    return [names[p] for p in parameters]


def _by_name(model: nn.Module, optimizers: list[Optimizer]) -> State:
    named: State = {"state": {}, "param_groups": []}
    for optimizer in optimizers:
        names, numbered = _names_in(optimizer, model), state_dict_with_all_entries(optimizer)
        named["state"] |= {names[at]: dict(own) for at, own in sorted(numbered["state"].items())}
        for group in numbered["param_groups"]:
            named["param_groups"].append(group | {"params": [names[at] for at in group["params"]]})
    return named


def _flat(named: State) -> State:
    """With no lists, so that it loads into optimizers whose groups are cut otherwise."""
    settings = {name: group for group in named["param_groups"] for name in group["params"]}
    return {
        f"{kind}.{name}.{key}": value
        for kind, table in (("state", named["state"]), ("param_groups", settings))
        for name, own in table.items()
        for key, value in own.items()
        if key != "params"
    }


def _nested(flat: State, like: State) -> State:
    def taken(prefix: str, own: State) -> State:
        return {key: flat[f"{prefix}.{key}"] for key in own if f"{prefix}.{key}" in flat}

    groups = like["param_groups"]
    return {
        "state": {name: taken(f"state.{name}", own) for name, own in like["state"].items()},
        "param_groups": [
            g | taken(f"param_groups.{g['params'][0]}", g) for g in groups if g["params"]
        ],
    }


def get_optimizer_state_dict(
    model: nn.Module, optimizers: Optimizers, *, options: StateDictOptions | None = None
) -> State:
    """The optimizers' state, with parameters by name and an entry for each that is trained."""
    options, named = options or StateDictOptions(), _by_name(model, _each(optimizers))
    return _exported(_flat(named) if options.flatten_optimizer_state_dict else named, options)


def set_optimizer_state_dict(
    model: nn.Module,
    optimizers: Optimizers,
    optim_state_dict: State | None,
    *,
    options: StateDictOptions | None = None,
) -> None:
    """Loads what `get_optimizer_state_dict` returned."""
    options, optimizers = options or StateDictOptions(), _each(optimizers)
    own = _by_name(model, optimizers)
    given = _imported(optim_state_dict, own | _flat(own), options)
    named = given if "state" in given else _nested(given, own)
    if options.strict and (absent := [n for n in own["state"] if not named["state"].get(n)]):
        raise RuntimeError(f"the optimizer's state lacks {absent}; pass strict=False to go on")
    settings = {name: group for group in named["param_groups"] for name in group["params"]}
    for optimizer in optimizers:
        names, groups = _names_in(optimizer, model), optimizer.state_dict()["param_groups"]
        for group in groups:
            saved: State = next(
                (settings[names[at]] for at in group["params"] if names[at] in settings), {}
            )
            group |= {key: value for key, value in saved.items() if key != "params"}
        state = {at: named["state"][n] for at, n in enumerate(names) if named["state"].get(n)}
        optimizer.load_state_dict({"state": state, "param_groups": groups})


def get_state_dict(
    model: nn.Module, optimizers: Optimizers, *, options: StateDictOptions | None = None
) -> tuple[State, State]:
    """The model's state, and the optimizers'."""
    state = get_model_state_dict(model, options=options)
    return state, get_optimizer_state_dict(model, optimizers, options=options)


def set_state_dict(
    model: nn.Module,
    optimizers: Optimizers,
    *,
    model_state_dict: State,
    optim_state_dict: State,
    options: StateDictOptions | None = None,
) -> Any:
    """Loads both. Returns the model's missing and unexpected keys."""
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    return set_model_state_dict(model, model_state_dict, options=options)
