"""First values for parameters. Each function fills a tensor in place and returns it."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._C import trunc_normal_ as trunc_normal_

_LINEAR = "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d sigmoid"
_GAINS = {**dict.fromkeys(_LINEAR.split(), 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"calculate_gain: negative_slope {param} not a valid number")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    return int(_C.fan(tensor, mode.lower()))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    return _calculate_correct_fan(tensor, "fan_in"), _calculate_correct_fan(tensor, "fan_out")


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values in [a, b)."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value throughout."""
    tensor.detach().fill_(val)
    return tensor


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ValueError("Only tensors with 2 dimensions are supported")
    zeros_(tensor).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes each channel through."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ValueError("dirac_ takes 3 to 5 dimensions, the first a multiple of groups")
    centres = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centres.chunk(groups):
        eye_(group)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Glorot's uniform values, of variance gain^2 * 2 / (fan_in + fan_out)."""
    return _C.fan_uniform_(tensor, gain, "fan_mean", generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Glorot's normal values, of variance gain^2 * 2 / (fan_in + fan_out)."""
    return _C.fan_normal_(tensor, gain, "fan_mean", generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """He's uniform values, of variance gain^2 / fan. `a` is the leaky slope."""
    return _C.fan_uniform_(tensor, calculate_gain(nonlinearity, a), mode.lower(), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """He's normal values, of variance gain^2 / fan. `a` is the leaky slope."""
    return _C.fan_normal_(tensor, calculate_gain(nonlinearity, a), mode.lower(), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Random orthonormal rows or columns, with all dimensions after the first as one."""
    if tensor.ndim < 2:
        raise ValueError("Only tensors with 2 or more dimensions are supported")
    if tensor.numel() == 0 or tensor.device.type == "meta":
        return tensor
    dtype = novatorch.promote_types(tensor.dtype, novatorch.float32)
    draws = normal_(tensor.new_empty(tensor.shape, dtype=dtype), generator=generator).flatten(1)
    is_wide = draws.shape[0] < draws.shape[1]
    q, r = novatorch.linalg.qr(draws.t() if is_wide else draws)
    q *= r.diagonal().sign() * gain  # without these signs the distribution is not uniform
    tensor.detach().copy_((q.t() if is_wide else q).reshape(tensor.shape))
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal values, with the share `sparsity` of each column set to zero at random."""
    if tensor.ndim != 2:
        raise ValueError("Only tensors with 2 dimensions are supported")
    draws = uniform_(tensor.new_empty(tensor.shape, dtype=novatorch.float32), generator=generator)
    zeroed = draws.argsort(0)[: math.ceil(sparsity * len(tensor))]
    normal_(tensor, 0, std, generator).detach().scatter_(0, zeroed, 0)
    return tensor


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for linear and convolution layers: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(max(_C.fan(weight, "fan_in"), 1))
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


# The names without an underscore, which older programs use.
uniform, normal, constant, orthogonal = uniform_, normal_, constant_, orthogonal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
eye, dirac = eye_, dirac_
