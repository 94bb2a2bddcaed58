"""`__torch_function__`, by which a class or a mode takes over the functions of novatorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

from novatorch._core import _overrides
from novatorch._core._tensor import UNWRAPPED_RESULTS, Tensor

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]


class TorchFunctionMode:
    """Inside its `with` block, each of this thread's calls goes to `__torch_function__`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __torch_function__")

    def __enter__(self) -> Self:
        _overrides.state.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _overrides.state.pop()


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes each call on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return list(_overrides.state.modes)


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a mode or one of these values would take over a call."""
    return _overrides.state.has_mode() or bool(_overrides.overloaded_among(relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    """`has_torch_function(args)`."""
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hands the call of a function of yours to the mode, or to the classes of `relevant_args`."""
    return _overrides.handle(public_api, _overrides.overloaded_among(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[..., Any]:
    """Makes a function overridable. `dispatcher` takes its arguments and picks the relevant."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(wrapped, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return wrapped

    return decorate


def is_tensor_like(inp: object) -> bool:
    """Whether its class has `__torch_function__`, as Tensor does."""
    return hasattr(type(inp), "__torch_function__")


def is_tensor_method_or_property(func: Any) -> bool:
    """Whether the `func` that a `__torch_function__` got belongs to Tensor."""
    name = getattr(func, "__name__", "")
    return name in ("__get__", "__set__") or getattr(Tensor, name, None) is func


def resolve_name(f: Any) -> str | None:
    """PyTorch's name for a function, such as "torch.Tensor.add", or None if it has none."""
    import novatorch

    name = getattr(f, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"torch.Tensor.{f.__self__.__name__}.{name}"
    for path in "Tensor", "", "nn.functional", "linalg", "fft", "special", "nn.init":
        owner = functools.reduce(getattr, filter(None, path.split(".")), novatorch)
        if getattr(owner, name, None) is f:
            return ".".join(filter(None, ["torch", path, name]))
    return None


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The getters whose results keep their class, since they are attributes and not new tensors."""
    return set(UNWRAPPED_RESULTS)
