"""Layers that vision models share."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy

import novatorch
from novatorch import Tensor, nn

Layer = Callable[..., nn.Module]
Sizes = int | Sequence[int]


class ReadsOlderKeys(nn.Module):
    """Loads published weights that were saved when some layers had other names."""

    _older_key: tuple[str, Any]  # a pattern, and what `re.sub` makes of it

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **keywords: Any
    ) -> None:
        pattern, replacement = self._older_key
        for key in [key for key in state_dict if key.startswith(prefix)]:
            name = re.sub(rf"^{pattern}(?=\.\w+$)", replacement, key[len(prefix) :])
            state_dict[prefix + name] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *rest, **keywords)


class FrozenBatchNorm2d(nn.Module):
    """Batch norm whose statistics, weight and bias are all buffers, which training leaves alone."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, value in (
            ("weight", 1.0),
            ("bias", 0.0),
            ("running_mean", 0.0),
            ("running_var", 1.0),
        ):
            self.register_buffer(name, novatorch.full((num_features,), value))

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **keywords: Any
    ) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        super()._load_from_state_dict(state_dict, prefix, *rest, **keywords)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


def _in_place(inplace: bool | None) -> dict[str, bool]:
    return {} if inplace is None else {"inplace": inplace}


class _ConvNormActivation(nn.Sequential):
    _conv: ClassVar[Any]
    _norm: ClassVar[Any]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Sizes = 1,
        padding: Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Any = ...,
        activation_layer: Layer | None = nn.ReLU,
        dilation: Any = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        norm_layer = self._norm if norm_layer is ... else norm_layer
        if padding is None:
            padding = ((numpy.array(kernel_size) - 1) // 2 * numpy.array(dilation)).tolist()
        geometry = kernel_size, stride, padding, dilation, groups
        has_bias = norm_layer is None if bias is None else bias
        super().__init__(self._conv(in_channels, out_channels, *geometry, bias=has_bias))
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**_in_place(inplace)))
        self.out_channels = out_channels


class Conv2dNormActivation(_ConvNormActivation):
    """A convolution that by default keeps the size, then a norm and an activation, or None."""

    _conv, _norm = nn.Conv2d, nn.BatchNorm2d


class Conv3dNormActivation(_ConvNormActivation):
    """The same in three dimensions."""

    _conv, _norm = nn.Conv3d, nn.BatchNorm3d


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that is computed from the means of all."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: Layer = nn.ReLU,
        scale_activation: Layer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)
        self.activation, self.scale_activation = activation(), scale_activation()

    def forward(self, input: Tensor) -> Any:
        hidden = self.activation(self.fc1(self.avgpool(input)))
        return input * self.scale_activation(self.fc2(hidden))


class MLP(nn.Sequential):
    """Linear layers, each followed by dropout, and all but the last by a norm and an activation."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        norm_layer: Layer | None = None,
        activation_layer: Layer = nn.ReLU,
        inplace: bool | None = None,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        for number, width in enumerate(hidden_channels, 1):
            self.append(nn.Linear(in_channels, width, bias))
            if number < len(hidden_channels):
                self.extend([norm_layer(width)] if norm_layer else [])
                self.append(activation_layer(**_in_place(inplace)))
            self.append(nn.Dropout(dropout, bool(inplace)))
            in_channels = width


class Permute(nn.Module):
    """`permute` as a layer."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)
