"""How a module's backward hooks get to see the gradients of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import Tensor, is_grad_enabled
from novatorch._core._nested import map_tensors, tensors_in
from novatorch.autograd import Function
from novatorch.nn.modules.global_hooks import (
    Hook,
    _global_backward_hooks,
    _global_backward_pre_hooks,
)

Gradients = tuple[Tensor | None, ...]
Watch = Callable[[Gradients], Gradients]


class _Tap(Function):
    """Passes tensors through, and their gradients through `watch`."""

    @staticmethod
    def forward(ctx: Any, watch: Watch, copy: bool, *tensors: Tensor) -> Any:
        ctx.watch = watch
        return tuple(tensor.clone() if copy else tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return (None, None, *ctx.watch(gradients))


def _needs_gradient(value: object) -> bool:
    return is_grad_enabled() and isinstance(value, Tensor) and value.requires_grad


def _tap(values: Sequence[Any], watch: Watch, copy: bool) -> tuple[Any, ...]:
    """Have `watch` see, and replace, a gradient for each value: None for those with none.

    Without `copy` the results share the values' memory, and must not be changed in place.
    """
    places = [at for at, value in enumerate(values) if _needs_gradient(value)]
    count = len(values)

    def watch_all(gradients: Gradients) -> Gradients:
        known = dict(zip(places, gradients, strict=True))
        result = watch(tuple(known.get(at) for at in range(count)))
        if len(result) != count:
            raise RuntimeError(f"a backward hook returned {len(result)} gradients, not {count}")
        return tuple(result[at] for at in places)

    outputs = _Tap.apply(watch_all, copy, *(values[at] for at in places)) if places else ()
    tapped = dict(zip(places, outputs, strict=True))
    return tuple(tapped.get(at, value) for at, value in enumerate(values))


class BackwardWatch:
    """Runs the backward hooks for one call of a module."""

    @staticmethod
    def of(module: Any) -> BackwardWatch | None:
        """None if the module has no such hooks."""
        pre_hooks = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        hooks = [*_global_backward_hooks.values(), *module._backward_hooks.values()]
        return BackwardWatch(module, pre_hooks, hooks) if pre_hooks or hooks else None

    def __init__(self, module: Any, pre_hooks: list[Hook], hooks: list[Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.copies = not module._is_full_backward_hook
        self.output_gradients: Gradients = ()
        self.unused_inputs: Gradients | None = None

    def wrap_inputs(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if not any(map(_needs_gradient, inputs)):
            self.unused_inputs = (None,) * len(inputs)
        return _tap(inputs, self._after, self.copies)

    def wrap_result(self, result: Any) -> Any:
        """The hooks see an entry for each item of a tuple of tensors, or else for each tensor."""
        if isinstance(result, tuple) and any(map(_needs_gradient, result)):
            tapped = _tap(result, self._before, self.copies)
            return type(result)(*tapped) if hasattr(result, "_fields") else tapped
        # PyTorch does not look into other containers, so programs may write to what they hold.
        copy = self.copies or not isinstance(result, Tensor)
        rest = iter(_tap(tensors_in(result), self._before, copy))
        return map_tensors(lambda _: next(rest), result)

    def _before(self, gradients: Gradients) -> Gradients:
        for hook in self.pre_hooks:
            others = hook(self.module, gradients)
            gradients = gradients if others is None else others
        self.output_gradients = gradients
        # The backward pass will never reach inputs that need no gradient.
        unused = () if self.unused_inputs is None else self._after(self.unused_inputs)
        if any(gradient is not None for gradient in unused):
            raise RuntimeError(
                f"a backward hook of {type(self.module).__name__} returned a gradient where no "
                "input requires gradient; return None"
            )
        return gradients

    def _after(self, gradients: Gradients) -> Gradients:
        if not self.output_gradients:  # a second derivative reaches the inputs but not the outputs
            return gradients
        for hook in self.hooks:
            others = hook(self.module, gradients, self.output_gradients)
            gradients = gradients if others is None else others
        self.output_gradients = ()
        return gradients
