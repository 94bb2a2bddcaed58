"""Gradients: the backward pass, its modes, and functions with gradients of your own."""

from types import SimpleNamespace
from typing import Any

from novatorch import _C
from novatorch._C import _profiler_disable as _disable_profiler  # noqa: F401
from novatorch._C import _profiler_is_enabled as _profiler_enabled  # noqa: F401
from novatorch._core._tensor import Tensor
from novatorch.autograd import forward_ad, function, functional, graph
from novatorch.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from novatorch.autograd.function import Function
from novatorch.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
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
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        """As in PyTorch, `volatile` no longer has any effect."""
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old spelling of `data.detach().requires_grad_(requires_grad)`."""

    _execution_engine = SimpleNamespace(queue_callback=_C._after_backward)
