"""The base class of layers and models."""

from __future__ import annotations

import builtins
import contextlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import novatorch
from novatorch import Tensor
from novatorch.nn.modules.backward_hooks import BackwardWatch
from novatorch.nn.modules.global_hooks import *  # noqa: F403
from novatorch.nn.modules.global_hooks import (
    Hook,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks,
)
from novatorch.nn.modules.registry import assign_member, forget, table_of
from novatorch.nn.modules.state import (
    _EXTRA_STATE_KEY_SUFFIX,  # noqa: F401
    StatefulTree,
    _IncompatibleKeys,  # noqa: F401
    _WrappedHook,
)
from novatorch.nn.parameter import is_lazy
from novatorch.utils.hooks import RemovableHandle, add_hook

__all__ = ["Module"]

M = TypeVar("M", bound="Module")

# Libraries read and edit these directly, so they have PyTorch's names and contents.
_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)

_runs_forward_alone = novatorch._C._make_plain_call_test(
    "_compiled_call_impl",
    (
        ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
        (
            _global_forward_pre_hooks,
            _global_forward_hooks,
            _global_backward_pre_hooks,
            _global_backward_hooks,
        ),
    ),
)


def _empty_state() -> dict[str, Any]:
    return {
        "training": True,
        "_parameters": {},
        "_buffers": {},
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
        **{name: OrderedDict() for name in _HOOK_TABLES},
        "_modules": {},
    }


def _upgrade_hooks(module: Module) -> None:
    """In files that the first release saved, a table holds pairs of a hook and a flag."""
    for name in "_forward_pre_hooks", "_forward_hooks", "_load_state_dict_pre_hooks":
        table = getattr(module, name)
        for key, (hook, flag) in table.items():
            if name == "_load_state_dict_pre_hooks":
                table[key] = _WrappedHook(hook, module if flag else None)
                continue
            table[key] = hook
            if flag:
                getattr(module, f"{name}_with_kwargs")[key] = True


def _call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def run_forward_hook(key: int, hook: Hook) -> Any:
        named = key in module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs
        replaced = hook(module, args, kwargs, result) if named else hook(module, args, result)
        return result if replaced is None else replaced

    result, done = None, set()
    try:
        for key, hook in (*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()):
            if key in module._forward_pre_hooks_with_kwargs:
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif (replaced := hook(module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        watch = BackwardWatch.of(module)
        if watch:
            args = watch.wrap_inputs(args)
        result = module.forward(*args, **kwargs)
        for key, hook in (*_global_forward_hooks.items(), *module._forward_hooks.items()):
            done.add(key)
            result = run_forward_hook(key, hook)
    except Exception:
        always = {*_global_forward_hooks_always_called, *module._forward_hooks_always_called}
        for key, hook in (*_global_forward_hooks.items(), *module._forward_hooks.items()):
            if key in always and key not in done:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    run_forward_hook(key, hook)
        raise
    return watch.wrap_result(result) if watch else result


def _cast_floats(module: M, dtype: novatorch.dtype) -> M:
    return module._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)


def _missing_forward(self: Module, *args: Any, **kwargs: Any) -> Any:
    """Compute the module's result. Call the module itself, so that its hooks run."""
    raise NotImplementedError(
        f'Module [{type(self).__name__}] is missing the required "forward" function'
    )


class Module(StatefulTree):
    """A layer or a model. Subclasses assign parameters and children, and define `forward`."""

    forward: Callable[..., Any] = _missing_forward
    call_super_init: ClassVar[bool] = False  # whether to initialise the bases after Module
    training: bool
    _compiled_call_impl: Callable[..., Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update(_empty_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(f"{self._get_name()}.__init__() passed arguments on to Module's")

    # These two are not in a base class, because programs bypass them with `super(Module, self)`.
    def __setattr__(self, name: str, value: Any) -> None:
        if not assign_member(self, name, value):
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if table_of(self, name):
            forget(self, name)
        else:
            super().__delattr__(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _runs_forward_alone(self):
            return self.forward(*args, **kwargs)
        return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)

    _wrapped_call_impl = __call__

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        return _call_with_hooks(self, args, kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        notes = [(self._forward_pre_hooks_with_kwargs, with_kwargs)]
        return add_hook(self._forward_pre_hooks, hook, prepend, notes)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result.

        With `always_call` it also runs when `forward` raises.
        """
        notes = (
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        )
        return add_hook(self._forward_hooks, hook, prepend, notes)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's part of the backward pass."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_full_backward_hook`, but inputs and outputs may be changed in place."""
        self._is_full_backward_hook = False
        return add_hook(self._backward_hooks, hook)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Run this module through `novatorch.compile` from now on, keeping its state's keys."""
        self._compiled_call_impl = novatorch.compile(self._call_impl, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # A compiled call is bound to this very object, so a copy must not have it.
        state = self.__dict__.copy()
        state.pop("_compiled_call_impl", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_empty_state() | self.__dict__ | state)
        if self.__dict__.pop("_plain_call", None) is not None:
            _upgrade_hooks(self)

    def train(self, mode: bool = True) -> Self:
        """Turn what acts only in training, such as dropout, on or off in the whole tree."""
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        novatorch._C.zero_grads(list(self.parameters()), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor. Parameters stay the same objects, so ties and optimizers hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is None:
                continue
            with novatorch.no_grad():
                converted = fn(parameter)
                gradient = None if parameter.grad is None else fn(parameter.grad)
            if converted is not parameter:
                parameter.data = converted
            parameter.grad = gradient
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):
                buffer.data = fn(buffer)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: novatorch.dtype | None = None,
        non_blocking: bool = False,
        memory_format: novatorch.memory_format | None = None,
    ) -> Self:
        """Move the module to a device, cast its floats, or both, in place.

        A tensor stands for its device and dtype. `memory_format` applies to convolution weights.
        """
        for position, value in enumerate(args):
            if isinstance(value, Tensor):
                device, dtype = value.device, value.dtype
            elif isinstance(value, novatorch.dtype):
                dtype = value
            elif isinstance(value, bool):
                if position < 2 and not isinstance(args[0], Tensor | novatorch.dtype):
                    raise TypeError(
                        f"Module.to: got {value} where a device or a dtype belongs; "
                        f"write non_blocking={value}"
                    )
                non_blocking = value
            elif value is not None:
                device = novatorch.device(value)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to only accepts floating point or complex dtypes, not {dtype}")

        def convert(x: Tensor) -> Tensor:
            takes_dtype = x.is_floating_point() or x.is_complex()
            x = x.to(device=device, dtype=dtype if takes_dtype else None, non_blocking=non_blocking)
            if memory_format is not None and x.ndim in (4, 5):
                return x.to(memory_format=memory_format)
            return x

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give every tensor new, uninitialised memory on `device`."""
        return self._apply(lambda x: novatorch.empty_like(x, device=device), recurse)

    def share_memory(self) -> Self:
        """Move every tensor to memory that other processes can be given."""
        return self._apply(lambda x: x.share_memory_())

    def cuda(self, device: Any = None) -> Self:
        """Move the module to a GPU."""
        return self._apply(lambda x: x.cuda(device))

    def cpu(self) -> Self:
        """Move the module to the CPU."""
        return self._apply(lambda x: x.cpu())

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, integer buffers too."""
        return self._apply(lambda x: x.type(dst_type))

    def float(self) -> Self:
        """Cast the floats to float32."""
        return _cast_floats(self, novatorch.float32)

    def double(self) -> Self:
        """Cast the floats to float64."""
        return _cast_floats(self, novatorch.float64)

    def half(self) -> Self:
        """Cast the floats to float16."""
        return _cast_floats(self, novatorch.float16)

    def bfloat16(self) -> Self:
        """Cast the floats to bfloat16."""
        return _cast_floats(self, novatorch.bfloat16)

    def _get_name(self) -> str:
        return builtins.type(self).__name__

    def extra_repr(self) -> str:
        """What `repr` shows of this module's own settings."""
        return ""

    def _settings_repr(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_reprs()
        if len(settings) <= 1 and not children:
            return f"{self._get_name()}({''.join(settings)})"
        body = "\n".join(["", *settings, *children]).replace("\n", "\n  ")
        return f"{self._get_name()}({body}\n)"
