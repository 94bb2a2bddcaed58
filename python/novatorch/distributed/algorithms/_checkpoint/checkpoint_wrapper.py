"""Modules that checkpoint or offload the activations of another. Its state keeps its keys."""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from novatorch import nn
from novatorch.autograd.graph import save_on_cpu
from novatorch.utils.checkpoint import checkpoint

_CHECKPOINT_WRAPPED_MODULE = "_checkpoint_wrapped_module"
_CHECKPOINT_PREFIX = f"{_CHECKPOINT_WRAPPED_MODULE}."


class CheckpointImpl(Enum):
    """The two values of `checkpoint`'s `use_reentrant`."""

    REENTRANT = auto()
    NO_REENTRANT = auto()


def _rename(state: dict[str, Any], old: str, new: str) -> None:
    for key in [key for key in state if key.startswith(old)]:
        state[new + key.removeprefix(old)] = state.pop(key)


def _hide_wrapper(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(state, prefix + _CHECKPOINT_PREFIX, prefix)


def _show_wrapper(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(state, prefix, prefix + _CHECKPOINT_PREFIX)


class ActivationWrapper(nn.Module):
    """It forwards attributes to the module inside."""

    def __init__(self, mod: nn.Module) -> None:
        super().__init__()
        self._checkpoint_wrapped_module = mod
        self.register_state_dict_post_hook(_hide_wrapper)
        self.register_load_state_dict_pre_hook(_show_wrapper)

    def _innermost(self) -> nn.Module:
        inner = self._checkpoint_wrapped_module
        return inner._innermost() if isinstance(inner, ActivationWrapper) else inner

    def __getattr__(self, name: str) -> Any:
        if name == _CHECKPOINT_WRAPPED_MODULE or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._checkpoint_wrapped_module, name)

    def __getitem__(self, key: Any) -> Any:
        return self._checkpoint_wrapped_module[key]  # type: ignore[index]


class OffloadWrapper(ActivationWrapper):
    """Keeps what the module saves in pinned host memory."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with save_on_cpu(pin_memory=True):
            return self._checkpoint_wrapped_module(*args, **kwargs)


class CheckpointWrapper(ActivationWrapper):
    """Runs the module through `checkpoint`, or `checkpoint_fn`, with the other keywords."""

    def __init__(
        self,
        mod: nn.Module,
        checkpoint_impl: CheckpointImpl = CheckpointImpl.NO_REENTRANT,
        checkpoint_fn: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(mod)
        if checkpoint_fn is None:
            options["use_reentrant"] = checkpoint_impl is CheckpointImpl.REENTRANT
        self.checkpoint_fn = functools.partial(checkpoint_fn or checkpoint, **options)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.checkpoint_fn(self._checkpoint_wrapped_module, *args, **kwargs)


def offload_wrapper(module: nn.Module) -> nn.Module:
    return OffloadWrapper(module)


def checkpoint_wrapper(module: nn.Module, *args: Any, **options: Any) -> nn.Module:
    return CheckpointWrapper(module, *args, **options)


def apply_activation_checkpointing(
    model: nn.Module,
    checkpoint_wrapper_fn: Callable[[nn.Module], nn.Module] = checkpoint_wrapper,
    check_fn: Callable[[nn.Module], bool] = lambda _: True,
    auto_wrap_policy: Callable[..., bool] | None = None,
) -> None:
    """Wraps each module below `model` that `check_fn` picks, or else a policy of `fsdp.wrap`."""
    for name, child in model.named_children():
        apply_activation_checkpointing(child, checkpoint_wrapper_fn, check_fn, auto_wrap_policy)
        if auto_wrap_policy is None:
            is_picked = check_fn(child)
        else:
            is_picked = auto_wrap_policy(
                module=child, recurse=False, nonwrapped_numel=_unwrapped_numel(child)
            )
        if is_picked:
            model.add_module(name, checkpoint_wrapper_fn(child))


def _unwrapped_numel(module: nn.Module) -> int:
    inner = (m for m in module.children() if not isinstance(m, ActivationWrapper))
    return sum(p.numel() for p in module.parameters(False)) + sum(map(_unwrapped_numel, inner))
