"""Differentiable functions written in Python."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeGuard

from novatorch import _C
from novatorch._core import _vmap
from novatorch._core._overrides import class_overrides
from novatorch._core._tensor import Tensor
from novatorch.autograd.grad_mode import unrecorded


class FunctionCtx:
    """What a Function's `forward` hands to its `backward`. It takes any attribute."""

    needs_input_grad: tuple[bool, ...] = ()
    _function: type[Function]
    _output_kinds: list[Any]
    # While the call is being recorded: its inputs, outputs, dirty and non-differentiable tensors.
    _forward_call: tuple[Sequence[Tensor | None], ...]
    _to_save: Sequence[Tensor | None] = ()
    _saved: tuple[Tensor | None, ...] | None = None
    _for_forward: tuple[Tensor | None, ...] = ()
    _dirty: Sequence[Tensor] = ()
    _non_differentiable: Sequence[Tensor] = ()
    _materialize_grads = True

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no '{name}'; set it in forward")

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        """For notes of your own, which the node shows too."""
        return {}

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `saved_tensors`. Changing one before then is an error."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: got {type(tensor).__name__}; it saves only tensors and "
                    "None, so keep other values as attributes of the context"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for the `saved_tensors` of `jvp`."""
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What save_for_backward got."""
        if self._saved is None and "_output_kinds" in vars(self):
            raise RuntimeError("saved_tensors: outside backward, read them from the grad_fn")
        return tuple(self._to_save) if self._saved is None else self._saved

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        """The old name of `saved_tensors`."""
        warnings.warn("'saved_variables' is deprecated; use 'saved_tensors'", DeprecationWarning, 2)
        return self.saved_tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that `forward` changed in place. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Names the outputs that need no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that has no gradient gives `backward` None, not zeros."""
        self._materialize_grads = value

    def _run_backward(
        self, gradients: tuple[Tensor | None, ...], saved: tuple[Tensor | None, ...]
    ) -> list[Tensor | None]:
        if self._materialize_grads:
            gradients = tuple(
                _C.zeros(**kind) if gradient is None and kind else gradient
                for gradient, kind in zip(gradients, self._output_kinds, strict=True)
            )
        return _call_backward(self, gradients, saved)

    def _run_jvp(
        self, tangents: tuple[Tensor | None, ...], recorded: tuple[Tensor | None, ...]
    ) -> list[Tensor | None]:
        inputs, outputs, dirty, constant = self._forward_call
        if self._materialize_grads:
            tangents = tuple(
                _C.zeros_like(x) if tangent is None and _can_vary(x) else tangent
                for tangent, x in zip(tangents, inputs, strict=True)
            )
        standing = dict(zip(map(id, outputs), recorded, strict=True)) | {id(x): x for x in inputs}
        saved = tuple(standing.get(id(x), x) for x in self._for_forward)
        to_change = [
            (tangent, tangent._version)
            for tangent, x in zip(tangents, inputs, strict=True)
            if tangent is not None and _is_among(x, dirty) and not _is_among(x, constant)
        ]
        results = _call(self, self._function.jvp, tangents, saved)
        name = f"{self._function.__name__}.jvp"
        if len(results) != len(outputs):
            raise RuntimeError(
                f"{name} returned {len(results)} tangents for {len(outputs)} outputs"
            )
        if any(tangent._version == version for tangent, version in to_change):
            raise RuntimeError(
                f"{name} left the tangent of a dirty input as it was; change it in place, as "
                "forward does the input"
            )
        for at, (tangent, y) in enumerate(zip(results, outputs, strict=True)):
            if tangent is not None and _is_among(y, constant):
                raise RuntimeError(
                    f"{name} returned a tangent for output {at}, which is marked as "
                    "non-differentiable; return None there"
                )
        return results


def _is_among(x: Tensor | None, tensors: Sequence[Tensor | None]) -> bool:
    return any(x is other for other in tensors)


def _can_vary(x: Tensor | None) -> TypeGuard[Tensor]:
    return x is not None and (x.is_floating_point() or x.is_complex())


def _call(
    ctx: FunctionCtx, method: Callable[..., Any], values: Any, saved: Any
) -> list[Tensor | None]:
    ctx._saved = saved
    try:
        results = method(ctx, *values)
    finally:
        ctx._saved = None
    return list(results) if isinstance(results, tuple | list) else [results]


def _call_backward(ctx: FunctionCtx, gradients: Any, saved: Any) -> list[Tensor | None]:
    function = ctx._function
    has_vjp = function.vjp is not Function.vjp
    if has_vjp and function.backward not in (Function.backward, function.vjp):
        raise RuntimeError(f"{function.__name__} has both backward and vjp; define only one")
    results = _call(ctx, function.vjp if has_vjp else function.backward, gradients, saved)
    expected = len(ctx.needs_input_grad)
    if len(results) < expected or any(extra is not None for extra in results[expected:]):
        raise RuntimeError(
            f"function {ctx._function.__name__}Backward returned an incorrect number of "
            f"gradients (expected {expected}, got {len(results)})"
        )
    return results[:expected]


@functools.lru_cache(256)
def _signature_of(forward: Callable[..., Any]) -> Any:
    import inspect

    return inspect.signature(forward)


def _tensors_among(values: Sequence[Any]) -> list[Tensor | None]:
    return [value if isinstance(value, Tensor) else None for value in values]


def _standing_for(result: Any, recorded: Tensor | None) -> Any:
    """The output with its history, and with the class and attributes that `forward` gave it."""
    if recorded is None:
        return result
    if recorded is not result and type(result) is not Tensor and class_overrides(type(result)):
        recorded = recorded.as_subclass(type(result))
        vars(recorded).update(vars(result))
    return recorded


class Function:
    """An op with a gradient of your own: define static `forward` and `backward`, call `apply`."""

    # PyTorch asks for this before it maps `forward` and `backward`. Here that is the default.
    generate_vmap_rule = False

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError(f"a Function is not called; write {type(self).__name__}.apply(...)")

    @staticmethod
    def forward(*arguments: Any, **keywords: Any) -> Any:
        """Gets the context, unless `setup_context` is defined, and the inputs."""
        raise NotImplementedError("a subclass of autograd.Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Optional: fills the context, for a `forward` that does not take it."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Gets a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("a subclass of autograd.Function must define backward")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Gets a tangent for each input, and returns one for each output."""
        raise NotImplementedError(f"{ctx._function.__name__} must implement the jvp function")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        """Optional: `forward` for all the samples of `vmap`, which lie along `in_dims`. It returns
        the output and its `out_dims`. It needs `setup_context`."""
        raise NotImplementedError("this subclass of autograd.Function defines no vmap")

    @classmethod
    def _run_forward(
        cls, context: FunctionCtx, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if cls.setup_context is Function.setup_context:
            return cls.forward(context, *arguments, **keywords)
        if cls.vmap is not Function.vmap and (level := _vmap.newest_level(arguments)):
            result = _vmap.call_rule(cls.vmap, level, arguments)
        else:
            result = cls.forward(*arguments, **keywords)
        cls.setup_context(context, arguments, result)
        return result

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        """Runs `forward`, and records the call if an input needs a gradient."""
        if cls.setup_context is not Function.setup_context:  # which gets every argument
            bound = _signature_of(cls.forward).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        if any(isinstance(value, Tensor) and value.requires_grad for value in keywords.values()):
            raise TypeError(f"{cls.__name__}.apply: pass tensors that need gradients by position")
        inputs = _tensors_among(arguments)
        context = FunctionCtx()
        context._function = cls
        needs = [x is not None and x.requires_grad for x in inputs]
        has_tangents, has_jvp = _C._has_tangent(inputs), cls.jvp is not Function.jvp
        if has_tangents and not has_jvp:  # they come from `backward`
            needs = [need or _C._has_tangent([x]) for need, x in zip(needs, inputs, strict=True)]
        context.needs_input_grad = tuple(needs)
        with unrecorded():
            result = cls._run_forward(context, arguments, keywords)
        if not (has_tangents or (_C.is_grad_enabled() and any(needs))):
            return result

        results = result if isinstance(result, tuple) else (result,)
        outputs = _tensors_among(results)
        context._output_kinds = [
            None if y is None else {"size": y.shape, "dtype": y.dtype, "device": y.device}
            for y in outputs
        ]
        marked = context._to_save, context._dirty, context._non_differentiable
        # The graph holds them from here on; the context would close a cycle through an output.
        context._to_save = context._dirty = context._non_differentiable = ()
        context._forward_call, name = (inputs, outputs, *marked[1:]), f"{cls.__name__}Backward"
        try:
            recorded = _C._record_function(name, context, inputs, outputs, *marked, has_jvp)
        finally:
            context._forward_call, context._for_forward = (), ()
        merged = tuple(map(_standing_for, results, recorded))
        return merged if isinstance(result, tuple) else merged[0]


class InplaceFunction(Function):
    """An old base class for a Function that may work in place."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class _Undifferentiable(Function):
    """Passes `values` on, with a history that leads to `sources` and refuses to be followed."""

    @staticmethod
    def forward(ctx: Any, values: tuple[Any, ...], *sources: Any) -> Any:
        return values

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function marked once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that cannot be differentiated itself, so that trying to raises."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *gradients: Any) -> Any:
        with unrecorded():
            result = backward(ctx, *gradients)
        values = result if isinstance(result, tuple) else (result,)
        return _Undifferentiable.apply(values, *gradients, *ctx.saved_tensors)

    return guarded
