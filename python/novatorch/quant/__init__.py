"""Quantization: packed INT8, INT4 and FP6, MXFP8, and linear layers that use them."""

from novatorch._C import float8_linear
from novatorch.quant._formats import (
    MXFP8,
    Packed,
    linear,
    mxfp8_linear,
    pack,
    pack_mxfp8,
    unpack,
    unpack_mxfp8,
)
from novatorch.quant._layers import QuantizedLinear, dequantize, load_state_dict, quantize
from novatorch.quant._training import Float8Linear, float8_training

__all__ = [
    "MXFP8",
    "Float8Linear",
    "Packed",
    "QuantizedLinear",
    "dequantize",
    "float8_linear",
    "float8_training",
    "linear",
    "load_state_dict",
    "mxfp8_linear",
    "pack",
    "pack_mxfp8",
    "quantize",
    "unpack",
    "unpack_mxfp8",
]
