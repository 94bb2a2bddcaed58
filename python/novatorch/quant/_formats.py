"""Tensors as quantized codes with scales."""

from __future__ import annotations

from typing import NamedTuple

import novatorch
from novatorch import _C, Tensor

FORMATS = "int8", "int4", "fp6_e3m2", "fp6_e2m3", "fp8"


class Packed(NamedTuple):
    """Values [..., columns]: uint8 `codes` [..., bytes] times `scales` [..., groups]."""

    format: str
    columns: int
    codes: Tensor
    scales: Tensor


class MXFP8(NamedTuple):
    """Float8 `values`, and a uint8 scale s for each 32 of a row, which stands for 2^(s - 127)."""

    values: Tensor
    scales: Tensor


def pack(
    input: Tensor, format: str, group_size: int | None = None, *, scales: Tensor | None = None
) -> Packed:
    """Rounds the last dimension to "int8", "int4", "fp8", "fp6_e2m3" (or "fp6") or "fp6_e3m2".

    Each `group_size` values share a scale: a power of two from 32 up, or -1 for the whole row. The
    default is 32 for INT4, and otherwise the row. Given `scales` are used as they are.
    """
    if scales is None:
        codes, scales = _C._pack(input, format, group_size or 0)
    elif group_size is None:
        codes, scales = _C._pack_scaled(input, format, scales)
    else:
        raise ValueError("pack: got both group_size and scales, whose shape sets the groups")
    return Packed(_C._packed_format(format), input.shape[-1], codes, scales)


def unpack(packed: Packed, dtype: novatorch.dtype | None = None) -> Tensor:
    """The values that were packed, by default in the dtype of the scales."""
    return _C._unpack(*packed, dtype)


def linear(input: Tensor, weight: Packed, bias: Tensor | None = None) -> Tensor:
    """input @ unpack(weight).T + bias. Small batches unpack the weight in registers."""
    return _C._packed_linear(input, *weight, bias)


def pack_mxfp8(input: Tensor, dtype: novatorch.dtype = novatorch.float8_e4m3fn) -> MXFP8:
    """Rounds to the MXFP8 of the OCP specification, in blocks along the last dimension."""
    return MXFP8(*_C._pack_mxfp8(input, dtype))


def unpack_mxfp8(
    values: Tensor, scales: Tensor, dtype: novatorch.dtype = novatorch.float32
) -> Tensor:
    """Each value times the scale of its block."""
    return _C._unpack_mxfp8(values, scales, dtype)


def mxfp8_linear(
    input: MXFP8,
    weight: MXFP8,
    bias: Tensor | None = None,
    dtype: novatorch.dtype = novatorch.float32,
) -> Tensor:
    """input @ weight.T + bias, with the scale of each block applied and sums in float32."""
    return _C._mxfp8_linear(*input, *weight, bias, dtype)
