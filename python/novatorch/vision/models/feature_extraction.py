"""Takes the values inside a model, by tracing it."""

from __future__ import annotations

import collections
import inspect
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

from novatorch import fx, nn
from novatorch.vision import ops
from novatorch.vision.models.swin_transformer import PatchMerging, ShiftedWindowAttention

__all__ = ["create_feature_extractor", "get_graph_node_names"]


class _NamingTracer(fx.Tracer):
    """Names each node by the path of its module, as "layer1.0.add" or "layer1.0.relu_1"."""

    def __init__(
        self,
        leaf_modules: Iterable[type] = (),
        autowrap_modules: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        super().__init__((math, ops, *autowrap_modules), **options)
        layers = (cls for _, cls in inspect.getmembers(ops, inspect.isclass))
        self._leaves = (*leaf_modules, PatchMerging, ShiftedWindowAttention, *layers)
        self._path = ""
        self._counts: collections.Counter[str] = collections.Counter()
        self.named: dict[str, fx.Node] = {}

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, self._leaves) or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, *call: Any) -> Any:
        outer, self._path = self._path, self.path_of_module(m)
        try:
            return super().call_module(m, *call)
        finally:
            self._path = outer

    def proxy(self, node: fx.Node) -> fx.Proxy:
        name = self._path if node.op == "call_module" else f"{self._path}.{node}".lstrip(".")
        stem = re.sub(r"(?<=.)_\d+$", "", name)
        count, self._counts[stem] = self._counts[stem], self._counts[stem] + 1
        self.named[f"{stem}_{count}" if count else stem] = node
        return super().proxy(node)


def _trace(
    model: nn.Module, options: Mapping[str, Any] | None, concrete: Any, is_quiet: bool
) -> list[_NamingTracer]:
    """In training mode, and then in evaluation mode."""
    modes = [(module, module.training) for module in model.modules()]
    tracers = [_NamingTracer(**options or {}) for _ in range(2)]
    try:
        tracers[0].trace(model.train(), concrete)
        tracers[1].trace(model.eval(), concrete)
    finally:
        for module, mode in modes:
            module.training = mode
    if not is_quiet and list(tracers[0].named) != list(tracers[1].named):
        warnings.warn("the model has other nodes in training than in evaluation", stacklevel=3)
    return tracers


def get_graph_node_names(
    model: nn.Module,
    tracer_kwargs: Mapping[str, Any] | None = None,
    suppress_diff_warning: bool = False,
    concrete_args: dict[str, Any] | None = None,
) -> tuple[list[str], list[str]]:
    """The names that `create_feature_extractor` takes, in training and in evaluation."""
    training, evaluation = _trace(model, tracer_kwargs, concrete_args, suppress_diff_warning)
    return list(training.named), list(evaluation.named)


def _cut(tracer: _NamingTracer, wanted: Mapping[str, str] | Iterable[str]) -> fx.Graph:
    """Its graph, which now returns these values and computes nothing else."""
    results = {}
    for query in wanted:
        inside = [node for name, node in tracer.named.items() if f"{name}.".startswith(f"{query}.")]
        if not inside:
            raise ValueError(
                f"create_feature_extractor: the model has no node {query!r}; "
                "get_graph_node_names lists them"
            )
        results[wanted[query] if isinstance(wanted, Mapping) else query] = inside[-1]
    graph, kept = tracer.graph, set(results.values())
    for node in reversed(graph.nodes):
        if node in kept or node.op == "placeholder":
            break
        graph.erase_node(node)
    places = {node: at for at, node in enumerate(graph.nodes)}
    graph.output(dict(sorted(results.items(), key=lambda item: places[item[1]])))
    graph.eliminate_dead_code(lambda node: node.op != "call_module" and node.is_impure())
    return graph


class DualGraphModule(fx.GraphModule):
    """It has a graph for each mode."""

    def __init__(self, root: nn.Module, train_graph: fx.Graph, eval_graph: fx.Graph) -> None:
        super().__init__(root, train_graph, type(root).__name__)
        self._adopt(root, eval_graph)
        self.train_graph, self.eval_graph = train_graph, eval_graph
        self.graph = train_graph if root.training else eval_graph

    def train(self, mode: bool = True) -> Self:
        if self.graph is not (wanted := self.train_graph if mode else self.eval_graph):
            self.graph = wanted
        return super().train(mode)


def create_feature_extractor(
    model: nn.Module,
    return_nodes: Mapping[str, str] | Iterable[str] | None = None,
    train_return_nodes: Mapping[str, str] | Iterable[str] | None = None,
    eval_return_nodes: Mapping[str, str] | Iterable[str] | None = None,
    tracer_kwargs: Mapping[str, Any] | None = None,
    suppress_diff_warning: bool = False,
    concrete_args: dict[str, Any] | None = None,
) -> fx.GraphModule:
    """A module that shares the layers that it needs, and returns a dict of these nodes' values.

    `return_nodes` lists names, or maps them to the keys of the result. The path of a module stands
    for the last node inside it. `tracer_kwargs` may have `leaf_modules` and `autowrap_functions`.
    """
    given = [nodes is not None for nodes in (return_nodes, train_return_nodes, eval_return_nodes)]
    if given not in ([True, False, False], [False, True, True]):
        raise ValueError("pass return_nodes, or else train_return_nodes and eval_return_nodes")
    training, evaluation = _trace(model, tracer_kwargs, concrete_args, suppress_diff_warning)
    return DualGraphModule(
        model,
        _cut(training, return_nodes or train_return_nodes or ()),
        _cut(evaluation, return_nodes or eval_return_nodes or ()),
    )
