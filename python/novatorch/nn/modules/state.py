"""A module's `state_dict`, and loading one."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from novatorch import Tensor, no_grad
from novatorch.nn.modules.registry import ModuleTree
from novatorch.nn.parameter import Parameter
from novatorch.utils.hooks import RemovableHandle, add_hook

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def _quoted(keys: list[str]) -> str:
    return ", ".join(f'"{key}"' for key in keys)


class _WrappedHook:
    """A hook that gets its module first, if it has one, without keeping that alive."""

    def __init__(self, hook: Callable[..., Any], module: Any = None) -> None:
        self.__setstate__({"hook": hook, "module": module})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hook(*([self.module()] if self.with_module else []), *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {"hook": self.hook, "module": self.module() if self.with_module else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state.get("module") is not None
        if self.with_module:
            self.module = weakref.ref(state["module"])


def _own_state(module: ModuleTree) -> dict[str, Tensor]:
    members = {**module._parameters, **module._buffers}
    skipped = module._non_persistent_buffers_set
    return {name: x for name, x in members.items() if x is not None and name not in skipped}


def _adopt(module: ModuleTree, name: str, current: Tensor, stored: Tensor) -> None:
    if name not in module._parameters:
        setattr(module, name, stored)
    elif isinstance(stored, Parameter):
        setattr(module, name, stored.requires_grad_(current.requires_grad))
    else:
        setattr(module, name, Parameter(stored, current.requires_grad))


def _copy(key: str, current: Tensor, stored: Tensor) -> None:
    if current.is_meta and not stored.is_meta:
        warnings.warn(
            f"for {key}: copying from a non-meta parameter in the checkpoint to a meta parameter "
            "loads nothing; pass assign=True, or call to_empty() first",
            stacklevel=2,
        )
    with no_grad():
        current.copy_(stored)


def _is_stray(module: ModuleTree, key: str, prefix: str, known: set[str]) -> bool:
    name, dot, _ = key[len(prefix) :].partition(".")
    return key.startswith(prefix) and name not in (module._modules if dot else known)


def _overrides(module: StatefulTree, method: str) -> bool:
    return getattr(type(module), method) is not getattr(StatefulTree, method)


def _load_tree(
    module: Any,
    state: dict[str, Any],
    prefix: str,
    metadata: Any,
    assign: bool,
    keys: Any,
    errors: list[str],
) -> None:
    local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
    module._load_from_state_dict(state, prefix, local, True, *keys, errors)
    for name, child in module._modules.items():
        if child is not None:
            inner = f"{prefix}{name}."
            own = {key: value for key, value in state.items() if key.startswith(inner)}
            _load_tree(child, own, inner, metadata, assign, keys, errors)
    for hook in module._load_state_dict_post_hooks.values():
        hook(module, keys)


class StatefulTree(ModuleTree):
    """The part of `Module` that saves and loads its tensors."""

    _version: ClassVar[int] = 1

    def get_extra_state(self) -> Any:
        """Define it, with `set_extra_state`, to keep any other object in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Takes what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is collected."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the state."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return add_hook(
            self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None)
        )

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before it."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit those lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in _own_state(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        local_metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = local_metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        for hook in self._state_dict_hooks.values():
            replaced = hook(self, destination, prefix, local_metadata)
            destination = destination if replaced is None else replaced
        state: dict[str, Any] = destination
        return state

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, but not those of its children."""
        arguments = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys
        for hook in self._load_state_dict_pre_hooks.values():
            hook(*arguments, error_msgs)
        own = _own_state(self)
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, current in own.items():
            key = prefix + name
            stored: Any = state_dict.get(key)
            if isinstance(stored, Tensor) and stored.shape == (1,) and current.ndim == 0:
                stored = stored[0]  # as PyTorch once saved scalars
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif not hasattr(type(stored), "__torch_function__"):  # it may load its values lazily
                error_msgs.append(f'"{key}" must be a tensor, not {type(stored).__name__}')
            elif stored.shape != current.shape:
                error_msgs.append(
                    f"size mismatch for {key}: copying a param with shape {stored.shape} from "
                    f"checkpoint, the shape in current model is {current.shape}."
                )
            elif assign:
                _adopt(self, name, current, stored)
            else:
                _copy(key, current, stored)
        known = set(own)
        if _overrides(self, "set_extra_state"):
            known.add(_EXTRA_STATE_KEY_SUFFIX)
            if prefix + _EXTRA_STATE_KEY_SUFFIX in state_dict:
                self.set_extra_state(state_dict[prefix + _EXTRA_STATE_KEY_SUFFIX])
            elif strict:
                missing_keys.append(prefix + _EXTRA_STATE_KEY_SUFFIX)
        if strict:
            unexpected_keys += [key for key in state_dict if _is_stray(self, key, prefix, known)]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy tensors into the module, or with `assign` adopt them.

        Returns the missing and the unexpected keys, which are an error if `strict`.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []

        _load_tree(self, dict(state_dict), "", metadata, assign, keys, errors)
        if strict and keys.unexpected_keys:
            errors.insert(0, f"Unexpected key(s) in state_dict: {_quoted(keys.unexpected_keys)}.")
        if strict and keys.missing_keys:
            errors.insert(0, f"Missing key(s) in state_dict: {_quoted(keys.missing_keys)}.")
        if errors:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys
