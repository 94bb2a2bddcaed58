"""`distributed.checkpoint.state_dict` for models that are not sharded, as libraries also use it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from novatorch import Tensor, distributed, nn
from novatorch.compiler import OptimizedModule

_WRAPPERS = OptimizedModule, nn.parallel.DistributedDataParallel


@dataclass(kw_only=True)
class StateDictOptions:
    """With `full_state_dict`, keys may be absent, and tensors on the meta device are replaced."""

    full_state_dict: bool = False
    strict: bool = True
    broadcast_from_rank0: bool = False


def _without_wrappers(model: nn.Module, key: str) -> str:
    """A key as it would be without `compile` and DistributedDataParallel."""
    kept = []
    owner: Any = model
    for part in key.split("."):
        if not isinstance(owner, _WRAPPERS):
            kept.append(part)
        owner = getattr(owner, "_modules", {}).get(part)
    return ".".join(kept)


def set_model_state_dict(
    model: nn.Module, model_state_dict: dict[str, Any], *, options: StateDictOptions | None = None
) -> Any:
    """`load_state_dict`, for keys that do not name the wrappers of the model."""
    options, own = options or StateDictOptions(), model.state_dict()
    is_one_of_several = distributed.is_initialized() and distributed.get_world_size() > 1
    if options.broadcast_from_rank0 and is_one_of_several:
        raise NotImplementedError(
            "set_model_state_dict: there is no broadcast_from_rank0; load the file on each rank"
        )
    keys = {_without_wrappers(model, key): key for key in own}
    state = {keys.get(key, key): value for key, value in model_state_dict.items()}
    if not options.full_state_dict:
        return model.load_state_dict(state, options.strict)
    tensors = {key: x for key, x in own.items() if isinstance(x, Tensor)}
    assign = any(x.is_meta for x in tensors.values())
    if device := next((x.device for x in tensors.values() if not x.is_meta), None):
        state |= {key: state[key].to(device) for key in tensors if assign and key in state}
    return model.load_state_dict(own | state, options.strict, assign)
