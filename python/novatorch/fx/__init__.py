"""Symbolic tracing: a module as a graph of calls, which can be edited and turned into code."""

from novatorch.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from novatorch.fx.graph import Graph
from novatorch.fx.graph_module import GraphModule
from novatorch.fx.interpreter import Interpreter, Transformer
from novatorch.fx.node import Node, has_side_effect, map_arg
from novatorch.fx.proxy import Proxy
from novatorch.fx.subgraph_rewriter import replace_pattern

__all__ = [
    "PH",
    "Graph",
    "GraphModule",
    "Interpreter",
    "Node",
    "Proxy",
    "Tracer",
    "Transformer",
    "has_side_effect",
    "map_arg",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]
