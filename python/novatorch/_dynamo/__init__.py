"""The controls of PyTorch's tracer that programs touch. novatorch.compile needs none of them."""

from novatorch._dynamo import config
from novatorch.compiler import OptimizedModule, allow_in_graph, disable, is_compiling, reset

__all__ = ["OptimizedModule", "allow_in_graph", "config", "disable", "is_compiling", "reset"]
