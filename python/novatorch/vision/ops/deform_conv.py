"""Deformable convolution (Dai et al., 2017), with the mask of its second version."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.nn.modules.utils import _pair

from .misc import Sizes


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and weighed by `mask`.

    `offset` is [batch, offset groups * taps * 2, rows, columns], with y before x for each tap.
    `mask` has half its channels. The groups of `weight` follow from its shape.
    """
    (batch, channels, *sides), (filters, group_channels, *kernel) = input.shape, weight.shape
    axes = list(zip(sides, kernel, _pair(stride), _pair(padding), _pair(dilation), strict=True))
    outputs = [(side + 2 * p - d * (k - 1) - 1) // s + 1 for side, k, s, p, d in axes]
    taps, groups = kernel[0] * kernel[1], channels // group_channels
    fields = offset.shape[1] // (2 * taps)
    masked = batch, fields * taps, *outputs
    if (
        offset.shape != (batch, 2 * fields * taps, *outputs)
        or (mask is not None and mask.shape != masked)
        or not (fields and groups)
        or any((channels % fields, channels % group_channels, filters % groups))
    ):
        raise RuntimeError(
            f"deform_conv2d: got input {list(input.shape)}, weight {list(weight.shape)} and offset "
            f"{list(offset.shape)}; pass offset [{batch}, groups * {2 * taps}, {outputs[0]}, "
            f"{outputs[1]}], a mask with half its channels, and groups that divide the channels"
        )
    wide = novatorch.promote_types(input.dtype, novatorch.float32)
    shifts = offset.to(wide).reshape(batch * fields, *kernel, 2, *outputs)
    # Over sides that are powers of two, whole positions survive the scaling to [-1, 1] exactly, so
    # the gradient of an offset of zero is always taken from the same side.
    rounded = [1 << (side - 1).bit_length() for side in sides]
    grid = []
    for axis, (_, k, s, p, d) in enumerate(axes):
        tap, output = (novatorch.arange(n, device=input.device) for n in (k, outputs[axis]))
        resting = tap[:, None] * d + output * s - p
        resting = resting[:, None, :, None] if axis == 0 else resting[:, None, :]
        grid.append((2 * (resting + shifts[:, :, :, axis]) + 1) / rounded[axis] - 1)
    points = novatorch.stack(grid[::-1], -1).flatten(3, 4).flatten(1, 2)
    planes = nn.functional.pad(input.to(wide), [0, rounded[1] - sides[1], 0, rounded[0] - sides[0]])
    planes = planes.reshape(batch * fields, channels // fields, *rounded)
    columns = nn.functional.grid_sample(planes, points, align_corners=False)
    if mask is not None:
        columns = columns * mask.reshape(batch * fields, 1, *columns.shape[2:])
    columns = columns.to(input.dtype).reshape(batch, channels * taps, *outputs)
    return nn.functional.conv2d(columns, weight.reshape(filters, -1, 1, 1), bias, groups=groups)


class DeformConv2d(nn.Module):
    """`deform_conv2d` as a layer, with parameters like those of `Conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        geometry = kernel_size, stride, padding, dilation, groups
        plain = nn.Conv2d(in_channels, out_channels, *geometry, bias)
        for name in "in_channels", "out_channels", "kernel_size", "groups", "weight", "bias":
            setattr(self, name, getattr(plain, name))
        self.stride, self.padding, self.dilation = map(_pair, (stride, padding, dilation))

    def reset_parameters(self) -> None:
        nn.Conv2d.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        geometry = self.stride, self.padding, self.dilation
        return deform_conv2d(input, offset, self.weight, self.bias, *geometry, mask)
