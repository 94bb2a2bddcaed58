"""Runs a graph node by node, with a method for each kind of node that a subclass may override."""

from __future__ import annotations

import operator
from typing import Any

from novatorch import nn
from novatorch.fx._symbolic_trace import Tracer
from novatorch.fx.graph import Graph
from novatorch.fx.graph_module import GraphModule
from novatorch.fx.node import Node, Target, map_arg

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    """`env` holds the value of each node, by default only until its last use."""

    def __init__(
        self, module: nn.Module, garbage_collect_values: bool = True, graph: Graph | None = None
    ) -> None:
        self.module, self.graph = module, module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None) -> Any:
        """The nodes of `initial_env` are not run."""
        self.env, self.args_iter = dict(initial_env or {}), iter(args)
        last_users = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            try:
                if node not in self.env:
                    self.env[node] = self.run_node(node)
            except Exception as error:
                error.add_note(f"While executing {node.format_node()}")
                raise
            if node.op == "output":
                return self.env[node]
            for used in node.all_input_nodes:
                if self.garbage_collect_values and last_users.get(used) is node:
                    del self.env[used]
        return None

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        return map_arg(args, self.env.__getitem__)

    def fetch_attr(self, target: str) -> Any:
        return operator.attrgetter(target)(self.module)

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        if target.startswith("*"):
            return {} if target.startswith("**") else tuple(self.args_iter)
        for value in self.args_iter:
            return value
        if not args:
            raise RuntimeError(f"run: got no value for the input {target}")
        return args[0]

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return args[0]


class Transformer(Interpreter):
    """Runs the graph on proxies, so what the overriding methods do becomes a new graph."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.tracer = Tracer()
        self.tracer.root = module
        self.tracer.graph = self.new_graph = Graph()

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)
