"""ONNX files: `export` writes a model to one, and `load` makes a module of one."""

from novatorch.onnx._loading import Model, Port, load

__all__ = ["Model", "Port", "is_in_onnx_export", "load"]


def is_in_onnx_export() -> bool:
    return False
