"""The base class of optimizers: groups of parameters, and the state of each parameter."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from novatorch import _C, Tensor
from novatorch.nn import Module
from novatorch.utils.hooks import RemovableHandle, add_hook

ParamsT = Module | Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Group = dict[str, Any]
Hook = Callable[..., Any]


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()  # a default that each group must replace


def _parameter_list(params: Any) -> list[Any]:
    if isinstance(params, set):
        raise TypeError("a set's order changes from run to run; pass the parameters as a list")
    if isinstance(params, Module):
        return list(params.parameters())
    return [params] if isinstance(params, Tensor) else list(params)


def _restored(value: Any, device: Any, dtype: Any, key: Any = None) -> Any:
    """A copy of saved state, where its parameter now is. Counters stay where they are."""
    if isinstance(value, dict):
        return {name: _restored(item, device, dtype, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_restored(item, device, dtype) for item in value)
    if not isinstance(value, Tensor) or key in ("step", "mu_product"):
        return copy.deepcopy(value)
    is_converted = value.is_floating_point() and dtype.is_floating_point
    return value.detach().to(device=device, dtype=dtype if is_converted else None, copy=True)


_HOOK_TABLES = tuple(
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
)
_global_optimizer_pre_hooks: dict[int, Hook] = OrderedDict()
_global_optimizer_post_hooks: dict[int, Hook] = OrderedDict()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_pre_hook` for all optimizers. It runs before their own hooks."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_post_hook` for all optimizers. It runs after their own hooks."""
    return add_hook(_global_optimizer_post_hooks, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked_step(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        if type(self).step is not hooked_step and hasattr(type(self).step, "hooked"):
            return step(*args, **kwargs)  # it was reached through super(), and the hooks have run
        before, after = self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks
        if before or _global_optimizer_pre_hooks:
            for hook in (*_global_optimizer_pre_hooks.values(), *before.values()):
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        result = step(*args, **kwargs)
        if after or _global_optimizer_post_hooks:
            for hook in (*after.values(), *_global_optimizer_post_hooks.values()):
                hook(self, args, kwargs)
        return result

    vars(hooked_step)["hooked"] = True
    return hooked_step


def _passed_through(hooks: dict[int, Hook], optimizer: Optimizer, state: Any) -> Any:
    for hook in tuple(hooks.values()):
        replaced = hook(optimizer, state)
        state = state if replaced is None else replaced
    return state


class Optimizer:
    """Subclasses define `step`, from `param_groups` and `state[parameter]`.

    `params` is a module, parameters, or dicts that each have "params" and settings of their own.
    """

    _optimizer_step_pre_hooks: dict[int, Hook]
    _optimizer_step_post_hooks: dict[int, Hook]
    _optimizer_state_dict_pre_hooks: dict[int, Hook]
    _optimizer_state_dict_post_hooks: dict[int, Hook]
    _optimizer_load_state_dict_pre_hooks: dict[int, Hook]
    _optimizer_load_state_dict_post_hooks: dict[int, Hook]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or dicts; pass [tensor]")
        self.defaults = defaults
        self._patch_step_function()
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        items = list(params) if isinstance(params, set) else _parameter_list(params)
        if not items:
            raise ValueError("optimizer got an empty parameter list")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters. Settings that the group lacks are the optimizer's defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, not {type(param_group).__name__}")
        parameters = _parameter_list(param_group["params"])
        if parameters and isinstance(parameters[0], tuple):
            param_group["param_names"] = [name for name, _ in parameters]
            parameters = [parameter for _, parameter in parameters]
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    "optimizer can only optimize Tensors, but one of the params is "
                    f"{type(parameter).__name__}"
                )
            if not parameter.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
        if not set(parameters).isdisjoint(self._all_parameters()):
            raise ValueError("some parameters appear in more than one parameter group")
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"the parameter group needs a value for {name}")
        param_group["params"] = parameters
        self.param_groups.append(param_group)

    def _all_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _state_dtype(self, parameter: Tensor) -> Any:
        """The dtype that a parameter's state is loaded as."""
        return parameter.dtype

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or fill them with zeros."""
        _C.zero_grads(self._all_parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure`, if given, computes the loss and its gradients."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def _patch_step_function(self) -> None:
        """Gives this optimizer its tables of hooks, and its class a `step` that calls them."""
        for name in _HOOK_TABLES:
            vars(self).setdefault(name, OrderedDict())
        if not hasattr(type(self).step, "hooked"):
            type(self).step = _with_hooks(type(self).step)  # type: ignore[method-assign]

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`. It may return other arguments."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on its result. It may return another."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. It may return another."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        for hook in tuple(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers: dict[Any, int] = {}
        for number, parameter in enumerate(self._all_parameters()):
            numbers.setdefault(parameter, number)
        state = {
            "state": {numbers.get(key, key): value for key, value in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        result: dict[str, Any] = _passed_through(self._optimizer_state_dict_post_hooks, self, state)
        return result

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the state and the settings that `state_dict` returned, for like parameters."""
        hooks = self._optimizer_load_state_dict_pre_hooks
        state_dict = _passed_through(hooks, self, dict(state_dict))
        saved = copy.deepcopy(state_dict["param_groups"])
        sizes, saved_sizes = (
            [len(group["params"]) for group in groups] for groups in (self.param_groups, saved)
        )
        if sizes != saved_sizes:
            raise ValueError(
                f"the loaded state has parameter groups of sizes {saved_sizes}, and this "
                f"optimizer {sizes}"
            )
        numbers = [number for group in saved for number in group["params"]]
        parameters = dict(zip(numbers, self._all_parameters(), strict=True))
        state = defaultdict[Any, Any](dict)
        for key, value in state_dict["state"].items():
            if (parameter := parameters.get(key)) is None:
                state[key] = value
            else:
                state[parameter] = _restored(value, parameter.device, self._state_dtype(parameter))
        groups = [
            {**ours, **theirs, "params": ours["params"]}
            for ours, theirs in zip(self.param_groups, saved, strict=True)
        ]
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in tuple(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._patch_step_function()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * (number > 0) + [f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])
