"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from novatorch import Tensor
from novatorch.nn import functional as F
from novatorch.nn import init
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import _ntuple, new_parameter, optional_parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

Sizes = int | Sequence[int]
_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The settings and parameters of any convolution. Programs test for it by this name."""

    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        for_each_axis = _ntuple(self._axes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = for_each_axis(kernel_size), for_each_axis(stride)
        self.padding: Any = padding if isinstance(padding, str) else for_each_axis(padding)
        self.dilation, self.output_padding = for_each_axis(dilation), for_each_axis(output_padding)
        self.transposed, self.padding_mode = transposed, padding_mode
        if problem := self._find_problem():
            raise ValueError(f"{type(self).__name__}: {problem}")
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        options = {"device": device, "dtype": dtype}
        self.weight = new_parameter(first, second // groups, *self.kernel_size, **options)
        self.register_parameter("bias", optional_parameter(bias, out_channels, **options))
        self.reset_parameters()

    def _find_problem(self) -> str | None:
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            settings = self._settings_repr("in_channels", "out_channels", "groups")
            return f"got {settings}; both must be divisible by groups, a positive integer"
        if len(self.kernel_size) != self._axes:
            return f"got kernel_size={self.kernel_size}; pass one number, or {self._axes}"
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            return f"got padding_mode={self.padding_mode!r}; pass one of {modes}"
        names = () if self.transposed else ("valid", "same")
        if isinstance(self.padding, str) and self.padding not in names:
            return (
                f"got padding={self.padding!r}; pass {' or '.join(['numbers', *map(repr, names)])}"
            )
        if self.padding == "same" and set(self.stride) != {1}:
            return f"got stride={self.stride}; padding='same' needs a stride of 1"
        return None

    def reset_parameters(self) -> None:
        init.reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        defaults = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        parts = [str(self.in_channels), str(self.out_channels)]
        parts.append(self._settings_repr("kernel_size", "stride", *changed))
        if self.bias is None:
            parts.append("bias=False")
        if self.padding_mode != "zeros":
            parts.append(self._settings_repr("padding_mode"))
        return ", ".join(parts)


class _ConvForwardNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, False, 0, groups, bias, padding_mode, device, dtype
        )

    def _padding_at_ends(self) -> list[int]:
        """As `pad` takes it: both ends of each axis, the last axis first."""
        if self.padding == "same":
            totals = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        else:
            totals = [0] * self._axes if self.padding == "valid" else [2 * p for p in self.padding]
        return [end for total in reversed(totals) for end in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The layer with other parameters, which subclasses in real programs rely on."""
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._padding_at_ends(), self.padding_mode), 0
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        rest = output_padding, groups, bias, padding_mode
        super().__init__(in_channels, out_channels, *window, True, *rest, device, dtype)

    def _output_padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        axes = self._axes
        window = self.kernel_size, self.stride, self.padding, self.dilation
        least = [
            (size - 1) * stride - 2 * padding + dilation * (taps - 1) + 1
            for size, taps, stride, padding, dilation in zip(
                input.shape[-axes:], *window, strict=True
            )
        ]
        if len(output_size) in (axes, input.ndim):
            extra = tuple(size - low for size, low in zip(output_size[-axes:], least, strict=True))
            if all(0 <= more < stride for more, stride in zip(extra, self.stride, strict=True)):
                return extra
        most = [low + stride - 1 for low, stride in zip(least, self.stride, strict=True)]
        raise ValueError(
            f"{type(self).__name__}: got output_size {list(output_size)} for input "
            f"{list(input.shape)}; pass sizes from {least} to {most}"
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride maps several sizes to one; `output_size` says which of them to restore."""
        extra = self.output_padding
        if output_size is not None:
            extra = self._output_padding_for(input, output_size)
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *settings)


class Conv1d(_ConvForwardNd):
    """From [batch, in_channels, length] to [batch, out_channels, new length]."""

    _axes, _function = 1, F.conv1d


class Conv2d(_ConvForwardNd):
    """From [batch, in_channels, height, width] to [batch, out_channels, new height, new width]."""

    _axes, _function = 2, F.conv2d


class Conv3d(_ConvForwardNd):
    """Conv2d with a depth before the height."""

    _axes, _function = 3, F.conv3d


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of Conv1d. Its stride enlarges."""

    _axes, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of Conv2d. Its stride enlarges."""

    _axes, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of Conv3d. Its stride enlarges."""

    _axes, _function = 3, F.conv_transpose3d
