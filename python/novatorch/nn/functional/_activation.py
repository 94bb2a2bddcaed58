"""Activations."""

from __future__ import annotations

from typing import Any, NoReturn

import novatorch
from novatorch import _C, Tensor
from novatorch._C import gelu, logsigmoid, relu_
from novatorch._core._precision import in_float32

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]

# Klambauer et al., "Self-Normalizing Neural Networks".
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _formula(text: str, x: Tensor, a: float = 0, b: float = 0, inplace: bool = False) -> Tensor:
    """One kernel for a formula of x and two numbers."""
    if not inplace:
        return _C.evaluate(text, "x a b", [x, a, b])
    saved = x.clone() if x.requires_grad else x  # the gradient needs the old values
    return x.copy_(_formula(text, saved, a, b))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return _C.relu_(input) if inplace else _C.relu(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return _C.silu_(input) if inplace else _C.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return _C.mish_(input) if inplace else _C.mish(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """x / 6 + 1 / 2, kept within [0, 1]."""
    return _C.hardsigmoid_(input) if inplace else _C.hardsigmoid(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return _C.hardswish_(input) if inplace else _C.hardswish(input)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x, kept within [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError("min_val cannot be greater than max_val")
    if not input.is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
    return (_C.hardtanh_ if inplace else _C.hardtanh)(input, min_val, max_val)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh` in place."""
    return hardtanh(input, min_val, max_val, True)


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return _C.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _C.tanh(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x, kept within [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


def _without_backward(op: str, result: Tensor) -> Tensor:
    """PyTorch finds the gradient of an in-place activation from the sign of its result, so with a
    negative slope it refuses the backward pass."""

    def refuse(gradient: Tensor) -> NoReturn:
        raise RuntimeError(
            f"backward: {op} ran in place with a negative slope or alpha; pass inplace=False"
        )

    if result.requires_grad and _C.is_grad_enabled():
        result.register_hook(refuse)
    return result


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and negative_slope * x elsewhere."""
    y = (_C.leaky_relu_ if inplace else _C.leaky_relu)(input, negative_slope)
    return _without_backward("leaky_relu", y) if inplace and negative_slope < 0 else y


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return leaky_relu(input, negative_slope, True)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with a random slope for each value in training, and else the mean slope."""
    if lower > upper:
        raise RuntimeError(f"rrelu: got lower={lower} above upper={upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = novatorch.empty_like(input).uniform_(lower, upper)
    return (_C.leaky_relu_ if inplace else _C.leaky_relu)(input, slopes)


def rrelu_(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    """`rrelu` in place."""
    return rrelu(input, lower, upper, training, True)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel."""
    if weight.numel() == 1:
        return _C.leaky_relu(input, weight.reshape(()))
    if input.ndim < 2 or weight.shape != input.shape[1:2]:
        raise RuntimeError(
            f"prelu: got input {list(input.shape)} and weight {list(weight.shape)}; "
            "pass one slope, or one for each channel"
        )
    return _C.leaky_relu(input, weight.reshape(-1, *[1] * (input.ndim - 2)).to(input.dtype))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    y = (_C.elu_ if inplace else _C.elu)(input, alpha)
    return _without_backward("elu", y) if inplace and alpha < 0 else y


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu` in place."""
    return elu(input, alpha, True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu` with the constants that keep mean 0 and variance 1."""
    return _formula("b * elu(x, a)", input, SELU_ALPHA, SELU_SCALE, inplace)


def selu_(input: Tensor) -> Tensor:
    """`selu` in place."""
    return selu(input, True)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """alpha * elu(x / alpha), whose slope is continuous."""
    y = _formula("x > 0 ? x : a * expm1(clamp_max(x, 0) / a)", input, alpha, inplace=inplace)
    return _without_backward("celu", y) if inplace and alpha < 0 else y


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu` in place."""
    return celu(input, alpha, True)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and x itself where beta * x passes `threshold`."""
    return _C.softplus(input, beta, threshold)


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return _formula("x / (1 + abs(x))", input)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return _formula("x - tanh(x)", input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of 0, and x elsewhere."""
    return _formula("abs(x) <= a ? 0 : x", input, lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: got lambd={lambd}; pass 0 or more")
    return _formula("abs(x) <= a ? 0 : x - sign(x) * a", input, lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it is above `threshold`, and `value` elsewhere."""
    if not input.is_floating_point():
        threshold, value = int(threshold), int(value)
    return _formula("x <= a ? b : x", input, threshold, value, inplace)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold` in place."""
    return _threshold(input, threshold, value, True)


_threshold = threshold


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if input.size(dim) % 2:
        raise RuntimeError(f"glu: dimension {dim} has the size {input.size(dim)}; it must be even")
    return _C.evaluate("x * sigmoid(gate)", "x gate", input.chunk(2, dim))


def _class_dim(input: Tensor, dim: int | None) -> int:
    """PyTorch's old guess at the dimension, for programs that name none."""
    if dim is not None:
        return dim
    return 0 if input.ndim in (0, 1, 3) else 1


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""
    return _C.softmax(input, _class_dim(input, dim), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The logarithm of `softmax`, computed stably."""
    return _C.log_softmax(input, _class_dim(input, dim), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """softmax(-x)."""
    return softmax(-input, dim, dtype=dtype)


@in_float32
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class. With `hard` it is one-hot, with the soft gradient."""
    noise = novatorch.empty_like(logits).exponential_().log()
    soft = softmax((logits - noise) / tau, dim)
    if not hard:
        return soft
    chosen = novatorch.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())
