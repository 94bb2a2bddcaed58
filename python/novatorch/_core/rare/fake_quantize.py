"""The rounding of quantization-aware training, which passes the gradient straight through."""

from __future__ import annotations

from novatorch import _C, Tensor
from novatorch._core._precision import widened

__all__ = ["fake_quantize_per_channel_affine", "fake_quantize_per_tensor_affine"]


def _rounded(x: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int) -> Tensor:
    if low > high or not x.is_floating_point():
        raise RuntimeError(
            f"fake_quantize: got {x.dtype} and levels from {low} to {high}; "
            "pass floats, and a quant_min up to quant_max"
        )
    fixed, scale, zero_point = x.detach(), scale.detach(), zero_point.detach()
    levels = (widened(fixed) * scale.reciprocal()).round() + zero_point
    values = ((levels.clamp(low, high) - zero_point) * scale).to(x.dtype)
    return values + (x - fixed).where((levels >= low) & (levels <= high), 0)


def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int, quant_min: int, quant_max: int
) -> Tensor:
    """The values that `input` has once it is quantized and dequantized."""
    if not isinstance(zero_point, Tensor) and not quant_min <= zero_point <= quant_max:
        raise RuntimeError(
            f"fake_quantize: got {zero_point=}; pass one from {quant_min} to {quant_max}"
        )
    step, zero = (_C.as_tensor(x, device=input.device).reshape(()) for x in (scale, zero_point))
    return _rounded(input, step, zero, quant_min, quant_max)


def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """The same, with a scale and a zero point for each slice along `axis`."""
    if not scale.shape == zero_point.shape == (input.size(axis),):
        raise RuntimeError(
            f"fake_quantize: got scale {list(scale.shape)} and zero_point "
            f"{list(zero_point.shape)}; pass {input.size(axis)} of each"
        )
    channels = input.movedim(axis, -1)
    return _rounded(channels, scale, zero_point, quant_min, quant_max).movedim(-1, axis)
