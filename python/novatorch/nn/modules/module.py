"""The base class of layers and models."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, Self

import novatorch
from novatorch import Tensor
from novatorch.nn.modules.backward_hooks import BackwardWatch
from novatorch.nn.modules.state import StatefulTree
from novatorch.nn.parameter import is_lazy
from novatorch.utils.hooks import RemovableHandle, add_hook

__all__ = ["Module"]

Hook = Callable[..., Any]


def _missing_forward(self: Module, *args: Any, **kwargs: Any) -> Any:
    """Compute the module's result. Call the module itself, so that its hooks run."""
    raise NotImplementedError(
        f'Module [{type(self).__name__}] is missing the required "forward" function'
    )


class Module(StatefulTree):
    """A layer or a model. Subclasses assign parameters and children, and define `forward`."""

    forward: Callable[..., Any] = _missing_forward
    _compiled_call: Callable[..., Any] | None = None

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        # Each forward hook is kept with whether it takes the keyword arguments too.
        self._forward_pre_hooks: dict[int, tuple[Hook, bool]] = {}
        self._forward_hooks: dict[int, tuple[Hook, bool]] = {}
        self._backward_pre_hooks: dict[int, Hook] = {}
        self._backward_hooks: dict[int, Hook] = {}
        self._plain_call = True  # until it first gets a hook or is compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._plain_call:
            return self.forward(*args, **kwargs)
        return (self._compiled_call or self._call_impl)(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        for hook, with_kwargs in tuple(self._forward_pre_hooks.values()):
            if with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (replaced := hook(self, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        watch = BackwardWatch(self) if self._backward_hooks or self._backward_pre_hooks else None
        if watch:
            args = watch.wrap_inputs(args)
        result = self.forward(*args, **kwargs)
        for hook, with_kwargs in tuple(self._forward_hooks.values()):
            replaced = hook(self, args, kwargs, result) if with_kwargs else hook(self, args, result)
            result = result if replaced is None else replaced
        return watch.wrap_result(result) if watch else result

    def _add_call_hook(self, hooks: dict[int, Any], hook: Any, prepend: bool) -> RemovableHandle:
        self._plain_call = False
        return add_hook(hooks, hook, prepend)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return self._add_call_hook(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result."""
        return self._add_call_hook(self._forward_hooks, (hook, with_kwargs), prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's part of the backward pass."""
        return self._add_call_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        return self._add_call_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Run this module through `novatorch.compile` from now on, keeping its state's keys."""
        self._plain_call = False
        self._compiled_call = novatorch.compile(self._call_impl, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # A compiled call is bound to this very object, so a copy must not have it.
        return {name: value for name, value in self.__dict__.items() if name != "_compiled_call"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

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
                if converted is parameter:
                    continue
                gradient = None if parameter.grad is None else fn(parameter.grad)
            parameter.grad = None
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
        for value in args:
            if isinstance(value, Tensor):
                device, dtype = value.device, value.dtype
            elif isinstance(value, novatorch.dtype):
                dtype = value
            elif isinstance(value, bool):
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

    def cuda(self, device: Any = None) -> Self:
        """Move the module to a GPU."""
        return self._apply(lambda x: x.cuda(device))

    def cpu(self) -> Self:
        """Move the module to the CPU."""
        return self._apply(lambda x: x.cpu())

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, integer buffers too."""
        return self._apply(lambda x: x.type(dst_type))

    def _cast_floats(self, dtype: novatorch.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        """Cast the floats to float32."""
        return self._cast_floats(novatorch.float32)

    def double(self) -> Self:
        """Cast the floats to float64."""
        return self._cast_floats(novatorch.float64)

    def half(self) -> Self:
        """Cast the floats to float16."""
        return self._cast_floats(novatorch.float16)

    def bfloat16(self) -> Self:
        """Cast the floats to bfloat16."""
        return self._cast_floats(novatorch.bfloat16)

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
