"""Activations as modules. novatorch.nn.functional has their formulas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from novatorch import _C, Tensor
from novatorch.nn import functional as F
from novatorch.nn import init
from novatorch.nn.modules.attention import MultiheadAttention  # noqa: F401 (PyTorch has it here)
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import new_parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class _Plain(Module):
    """A module that is one function of its input."""

    _function: ClassVar[Callable[..., Tensor]]

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input)


class _InPlace(_Plain):
    """One that can overwrite its input, and shows the settings that `_shown` names."""

    _shown: ClassVar[tuple[str, ...]] = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.inplace)

    def extra_repr(self) -> str:
        return self._settings_repr(*self._shown, *["inplace"] * self.inplace)


class Sigmoid(_Plain):
    """1 / (1 + exp(-x))."""

    _function = _C.sigmoid


class Tanh(_Plain):
    """The hyperbolic tangent."""

    _function = _C.tanh


class LogSigmoid(_Plain):
    """log(sigmoid(x))."""

    _function = F.logsigmoid


class Softsign(_Plain):
    """x / (1 + |x|)."""

    _function = F.softsign


class Tanhshrink(_Plain):
    """x - tanh(x)."""

    _function = F.tanhshrink


class ReLU(_InPlace):
    """max(x, 0)."""

    _function = F.relu


class ReLU6(_InPlace):
    """x, kept within [0, 6]."""

    _function = F.relu6


class SiLU(_InPlace):
    """x * sigmoid(x)."""

    _function = F.silu


class Mish(_InPlace):
    """x * tanh(softplus(x))."""

    _function = F.mish


class SELU(_InPlace):
    """ELU with the constants that keep mean 0 and variance 1."""

    _function = F.selu


class Hardsigmoid(_InPlace):
    """x / 6 + 1 / 2, kept within [0, 1]."""

    _function = F.hardsigmoid


class Hardswish(_InPlace):
    """x * hardsigmoid(x)."""

    _function = F.hardswish


class ELU(_InPlace):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    _function = F.elu
    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.alpha, self.inplace)


class CELU(ELU):
    """alpha * elu(x / alpha), whose slope is continuous."""

    _function = F.celu


class LeakyReLU(_InPlace):
    """x where it is positive, and negative_slope * x elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(_InPlace):
    """LeakyReLU with a random slope for each value in training, and else the mean slope."""

    _shown = "lower", "upper"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Hardtanh(_InPlace):
    """x, kept within [min_val, max_val]."""

    _shown = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(_InPlace):
    """x where it is above `threshold`, and `value` elsewhere."""

    _shown = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class GELU(Module):
    """x times the normal distribution's CDF, exactly or with `approximate="tanh"`."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class PReLU(Module):
    """LeakyReLU with a learned slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = new_parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return self._settings_repr("num_parameters")


class Softplus(Module):
    """log(1 + exp(beta * x)) / beta, and x itself where beta * x passes `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return self._settings_repr("beta", "threshold")


class _Shrink(_Plain):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.lambd)

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """0 within `lambd` of 0, and x elsewhere."""

    _function = F.hardshrink


class Softshrink(_Shrink):
    """x, moved towards 0 by up to `lambd`."""

    _function = F.softshrink


class _AlongDim(_Plain):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.dim)

    def extra_repr(self) -> str:
        return self._settings_repr("dim")


class Softmax(_AlongDim):
    """exp(x), scaled to sum to 1 along `dim`."""

    _function = F.softmax


class LogSoftmax(_AlongDim):
    """The logarithm of softmax, computed stably."""

    _function = F.log_softmax


class Softmax2d(Module):
    """The softmax over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return input.softmax(-3)


class Softmin(_AlongDim):
    """softmax(-x)."""

    _function = F.softmin


class GLU(_AlongDim):
    """The first half along `dim`, times the sigmoid of the second."""

    _function = F.glu

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)
