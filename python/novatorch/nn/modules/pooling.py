"""Max and average pooling. The stride of a window is by default its size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from novatorch import Tensor
from novatorch.nn import functional as F
from novatorch.nn.functional._spatial import OutputSize, lp_pool
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import _ntuple, _single

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]

Sizes = int | Sequence[int]


class _MaxPoolNd(Module):
    _pool: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def extra_repr(self) -> str:
        return self._settings_repr("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPoolNd):
    """The greatest value of each window of [batch, channels, length]."""

    _pool = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPoolNd):
    """The greatest value of each window of [batch, channels, height, width]."""

    _pool = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPoolNd):
    """The greatest value of each window of [batch, channels, depth, height, width]."""

    _pool = staticmethod(F.max_pool3d)


class _AvgPoolNd(Module):
    divisor_override: int | None = None
    _pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def extra_repr(self) -> str:
        return self._settings_repr("kernel_size", "stride", "padding")


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of [batch, channels, length]."""

    _pool = staticmethod(F.avg_pool1d)

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        steps = _single(kernel_size if stride is None else stride)
        super().__init__(
            _single(kernel_size), steps, _single(padding), ceil_mode, count_include_pad
        )


class AvgPool2d(_AvgPoolNd):
    """The mean of each window of [batch, channels, height, width]."""

    _pool = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPoolNd):
    """The mean of each window of [batch, channels, depth, height, width]."""

    _pool = staticmethod(F.avg_pool3d)


class _LPPoolNd(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        settings = self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        return lp_pool(self._rank, input, *settings)

    def extra_repr(self) -> str:
        return self._settings_repr("norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPoolNd):
    """The p-norm of each window of [batch, channels, length]."""

    _rank = 1


class LPPool2d(_LPPoolNd):
    """The p-norm of each window of [batch, channels, height, width]."""

    _rank = 2


class LPPool3d(_LPPoolNd):
    """The p-norm of each window of [batch, channels, depth, height, width]."""

    _rank = 3


class _AdaptivePoolNd(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return self._settings_repr("output_size")


class _AdaptiveMaxPoolNd(_AdaptivePoolNd):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        pool = getattr(F, f"adaptive_max_pool{self._rank}d")
        return pool(input, self.output_size, self.return_indices)


class _AdaptiveAvgPoolNd(_AdaptivePoolNd):
    def forward(self, input: Tensor) -> Tensor:
        pooled: Tensor = getattr(F, f"adaptive_avg_pool{self._rank}d")(input, self.output_size)
        return pooled


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Brings the last dimension to `output_size` by the maxima of windows."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Brings the last two dimensions to `output_size` by the maxima of windows."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Brings the last three dimensions to `output_size` by the maxima of windows."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Brings the last dimension to `output_size` by the means of windows."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Brings the last two dimensions to `output_size` by the means of windows."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Brings the last three dimensions to `output_size` by the means of windows."""

    _rank = 3


class _FractionalMaxPoolNd(Module):
    _pool: ClassVar[Callable[..., Any]]
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        each, name = _ntuple(self._rank), self._get_name()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{name}: pass either an output_size or an output_ratio")
        self.kernel_size, self.return_indices = each(kernel_size), return_indices
        self.output_size = None if output_size is None else each(output_size)
        self.output_ratio = None if output_ratio is None else each(output_ratio)
        if min(self.kernel_size) < 1 or not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"{name}: pass a positive kernel_size, and ratios between 0 and 1")
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return self._pool(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """The maxima of windows at random steps over [batch, channels, height, width]."""

    _pool, _rank = staticmethod(F.fractional_max_pool2d), 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """The same over [batch, channels, depth, height, width]."""

    _pool, _rank = staticmethod(F.fractional_max_pool3d), 3
