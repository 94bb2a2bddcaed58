"""ONNX files: `export` writes a model to one, and `load` makes a module of one."""

from novatorch.onnx._exporting import OperatorExportTypes, TrainingMode, export
from novatorch.onnx._graph import OnnxExporterError
from novatorch.onnx._loading import Model, Port, load
from novatorch.onnx._program import ONNXProgram
from novatorch.onnx._tracing import active as _active

__all__ = [
    "Model",
    "ONNXProgram",
    "OnnxExporterError",
    "OperatorExportTypes",
    "Port",
    "TrainingMode",
    "export",
    "is_in_onnx_export",
    "load",
]


def is_in_onnx_export() -> bool:
    """Whether this thread is tracing a model for `export`."""
    return _active.tracer is not None
