"""Gradients: the backward pass, its modes, and functions with gradients of your own."""

import importlib
from types import SimpleNamespace
from typing import Any

from novatorch import _C
from novatorch._C import _profiler_disable as _disable_profiler  # noqa: F401
from novatorch._C import _profiler_is_enabled as _profiler_enabled  # noqa: F401
from novatorch._core._tensor import Tensor
from novatorch.autograd import forward_ad, function, functional, graph
from novatorch.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from novatorch.autograd.function import Function
from novatorch.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_multithreading_enabled,
    no_grad,
    set_grad_enabled,
    set_multithreading_enabled,
)
from novatorch.autograd.gradcheck import gradcheck, gradgradcheck
from novatorch.autograd.passes import backward, grad

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_multithreading_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
    "set_multithreading_enabled",
]


def kineto_available() -> bool:
    """Whether the profiler can time a GPU's kernels. Ours needs no library for that."""
    return True


def __getattr__(name: str) -> Any:
    """The names that PyTorch also offers here, from modules that load later."""
    if name not in _ELSEWHERE:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"novatorch.{_ELSEWHERE[name]}"), name)


_ELSEWHERE = {
    "ProfilerActivity": "profiler",
    **dict.fromkeys(["handle_torch_function", "has_torch_function", "is_tensor_like"], "overrides"),
}


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        """As in PyTorch, `volatile` no longer has any effect."""
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old spelling of `data.detach().requires_grad_(requires_grad)`."""

    _execution_engine = SimpleNamespace(queue_callback=_C._after_backward)
