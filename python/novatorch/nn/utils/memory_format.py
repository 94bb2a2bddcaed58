"""Choosing the layout of the convolutions' weights alone."""

from __future__ import annotations

from typing import Any, TypeVar

from novatorch.nn.modules import conv
from novatorch.nn.modules.module import Module

M = TypeVar("M", bound=Module)


def _convert(module: M, kinds: Any, memory_format: Any) -> M:
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.weight.data = layer.weight.detach().clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: M, memory_format: Any) -> M:
    """Lays out the weight of each convolution over two axes in that format."""
    return _convert(module, conv.Conv2d | conv.ConvTranspose2d, memory_format)


def convert_conv3d_weight_memory_format(module: M, memory_format: Any) -> M:
    """The same for three axes."""
    return _convert(module, conv.Conv3d | conv.ConvTranspose3d, memory_format)
