"""The ops under the names and with the arguments of ATen, which libraries call directly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.nn import functional as F

__all__ = [
    "adaptive_max_pool1d",
    "affine_grid_generator",
    "alpha_dropout",
    "batch_norm",
    "clamp_max_",
    "clamp_min_",
    "constant_pad_nd",
    "convolution",
    "embedding",
    "feature_alpha_dropout",
    "feature_dropout",
    "frobenius_norm",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "gru_cell",
    "instance_norm",
    "lstm_cell",
    "nan_to_num_",
    "native_channel_shuffle",
    "native_layer_norm",
    "norm_except_dim",
    "nuclear_norm",
    "rnn_relu_cell",
    "rnn_tanh_cell",
]

clamp_max_, clamp_min_, nan_to_num_ = Tensor.clamp_max_, Tensor.clamp_min_, Tensor.nan_to_num_


def adaptive_max_pool1d(input: Tensor, output_size: Any) -> Any:
    """The maxima and their positions."""
    return F.adaptive_max_pool1d(input, output_size, return_indices=True)


def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`affine_grid`."""
    return F.affine_grid(theta, size, align_corners)


def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`alpha_dropout` of nn.functional."""
    return F.alpha_dropout(input, p, train)


def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`feature_alpha_dropout` of nn.functional."""
    return F.feature_alpha_dropout(input, p, train)


def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Dropout of whole channels."""
    return F.dropout2d(input, p, train)


def _weights_first(norm: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def normalise(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        """That of nn.functional, with the weights before the statistics."""
        return norm(input, running_mean, running_var, weight, bias, training, momentum, eps)

    normalise.__name__ = normalise.__qualname__ = norm.__name__
    return normalise


batch_norm, instance_norm = _weights_first(F.batch_norm), _weights_first(F.instance_norm)


def native_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, with the means and the reciprocal standard deviations."""
    dims = list(range(-len(normalized_shape), 0))
    variance, mean = _C.var_mean(input.detach(), dims, correction=0, keepdim=True)
    return F.layer_norm(input, normalized_shape, weight, bias, eps), mean, (variance + eps).rsqrt()


def native_channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """`channel_shuffle`."""
    return F.channel_shuffle(input, groups)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`pad` with one value."""
    return F.pad(input, pad, value=value)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """The convolution or the transposed one that suits the weight's rank."""
    if not 3 <= weight.ndim <= 5:
        raise RuntimeError(f"convolution: got weight {list(weight.shape)}; pass 3 to 5 dimensions")
    if transposed:
        spread = getattr(novatorch, f"conv_transpose{weight.ndim - 2}d")
        return spread(input, weight, bias, stride, padding, output_padding, groups, dilation)
    convolve = getattr(novatorch, f"conv{weight.ndim - 2}d")
    return convolve(input, weight, bias, stride, padding, dilation, groups)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """That of nn.functional, with the table first. A negative `padding_idx` is none."""
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with its modes as numbers."""
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    return F.grid_sample(
        input, grid, mode, ("zeros", "border", "reflection")[padding_mode], align_corners
    )


grid_sampler_2d = grid_sampler_3d = grid_sampler


def frobenius_norm(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    """The Euclidean norm along `dim`."""
    return input.norm(2, dim, keepdim)


def nuclear_norm(input: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The sum of the singular values."""
    return input.norm("nuc", dim, keepdim)


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, which broadcasts to v. With -1, that of all of v."""
    if dim == -1:
        return v.norm(pow)
    others = [d for d in range(v.ndim) if d != dim % v.ndim]
    return v.norm(pow, others, keepdim=True) if others else v.abs()


def _cell(mode: str) -> Callable[..., Any]:
    def step(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        """One step of a recurrent layer, from its weights."""
        state = list(hx) if mode == "LSTM" else [hx]
        after = _C.recurrent(mode, input, [len(input)], state, False, w_ih, w_hh, b_ih, b_hh)[1:]
        return tuple(after) if mode == "LSTM" else after[0]

    step.__name__ = step.__qualname__ = f"{mode.lower()}_cell"
    return step


gru_cell, lstm_cell, rnn_relu_cell, rnn_tanh_cell = map(
    _cell, ["GRU", "LSTM", "RNN_RELU", "RNN_TANH"]
)
