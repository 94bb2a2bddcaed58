"""Traces a model on two examples, and checks that one graph gives its results for both."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor
from novatorch.onnx import _sizes
from novatorch.onnx._graph import (
    Edge,
    Graph,
    OnnxExporterError,
    Source,
    first_difference,
)
from novatorch.onnx._program import ONNXProgram
from novatorch.onnx._tracing import Tracer
from novatorch.utils._pytree import tree_leaves

# The relative error that the check allows. It looks for mistakes, and must pass any rounding.
_TOLERANCE, _HALF_TOLERANCE = 0.02, 0.25


class Trace(NamedTuple):
    graph: Graph
    inputs: list[Tensor]
    outputs: list[Tensor]
    shaped_by: list[Source]  # of each output
    keys: list[str]  # of each output, in a dict that the model returns


def _results(value: Any, key: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in what a model returns, each with its key if it has one to itself."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Tensor):
        yield key, value
    elif isinstance(value, int | float):
        yield key, novatorch.tensor(value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _results(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _results(item)
    elif value is not None and not isinstance(value, str):
        leaves = tree_leaves(value)
        if leaves and leaves[0] is value:
            raise OnnxExporterError(
                f"onnx.export: the model returns a {type(value).__name__}; return tensors, or "
                "tuples, lists or dicts of them"
            )
        yield from _results(leaves)


def trace_once(
    run: Callable[[list[Tensor]], Any],
    state: dict[str, Tensor],
    inputs: list[Tensor],
    axes: list[_sizes.Axes],
    opset: int,
) -> Trace:
    graph = Graph(opset, [Edge(Source.DATA) for _ in inputs])
    tracer = Tracer(graph, state)
    copies = [x.detach().clone() for x in inputs]  # the model may write to them
    for x, edge, own in zip(copies, graph.inputs, axes, strict=True):
        sizes = [None if axis in own else size for axis, size in enumerate(x.shape)]
        tracer.bind(x, edge, Source.SIZES if own else Source.NOTHING).sizes = sizes
        tracer.inference.declare(edge, x, sizes)
    try:
        with tracer.tracing():
            results = list(_results(run(copies)))
            edges = [tracer.edge_of(y) for _, y in results]
    finally:
        graph.is_finished = True
    if graph.error:
        raise graph.error
    if not edges:
        raise OnnxExporterError("onnx.export: the model returns no tensor")
    graph.outputs = edges
    graph.prune()
    outputs = [y for _, y in results]
    return Trace(
        graph,
        inputs,
        outputs,
        [tracer.lookup(y).shaped_by for y in outputs],
        [key for key, _ in results],
    )


def trace_twice(
    trace: Callable[[list[Tensor]], Trace], inputs: list[Tensor], axes: list[_sizes.Axes]
) -> tuple[Trace, Trace]:
    """Traces of the example and of another, whose graphs are the same."""
    first, failures = trace(inputs), []
    for other in _sizes.other_examples(inputs, axes):
        try:
            second = trace(other)
            break
        except OnnxExporterError:
            raise
        except Exception as error:
            failures.append((other, error))
    else:
        other, cause = failures[0]
        raise OnnxExporterError(
            "onnx.export: the model fails on a second example, of shapes "
            f"{[list(x.shape) for x in other]}, so its graph cannot be checked; mark only sizes "
            f"that may vary, and give a Dim its min and max. The failure was: {cause}"
        ) from cause
    if first_difference(first.graph, second.graph):  # a first call may have filled a cache
        first, second = trace(inputs), trace(other)
    if line := first_difference(first.graph, second.graph):
        raise OnnxExporterError(
            "onnx.export: the model does something else on a second example, of shapes "
            f"{[list(x.shape) for x in other]}. An ONNX graph would keep the first example's value "
            "where Python branches or loops on a size, or takes it through int(), float(), "
            f"math.sqrt() or NumPy; use arithmetic, math.floor() and `**` instead\n  {line}"
        )
    return first, second


def check(program: ONNXProgram, traces: tuple[Trace, ...]) -> None:
    from onnx import checker, shape_inference

    try:
        model = program.checked_model(traces[0].outputs[0].device)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise OnnxExporterError(
            f"onnx.export: ONNX refuses the graph; a later opset_version may take it: {error}"
        ) from error
    if any(node.operator.startswith("Random") for node in traces[0].graph.nodes):
        return
    is_half = any(node.attributes.get("to") in (10, 16) for node in traces[0].graph.nodes) or any(
        x.is_floating_point() and x.itemsize < 4 for x in (*model.parameters(), *traces[0].inputs)
    )
    for trace in traces:
        results = model(*trace.inputs)
        for port, got, wanted in zip(
            model.outputs, tree_leaves(results), trace.outputs, strict=True
        ):
            agrees = got.shape == wanted.shape
            if agrees and wanted.is_floating_point():
                got, wanted = (
                    x.to(got.device, novatorch.float64).nan_to_num(0, 0, 0) for x in (got, wanted)
                )
                agrees = bool(
                    (got - wanted).norm()
                    <= (_HALF_TOLERANCE if is_half else _TOLERANCE) * wanted.norm() + 1e-4
                )
            if not agrees:
                raise OnnxExporterError(
                    f"onnx.export: the graph's '{port.name}' is not the model's for inputs of "
                    f"shapes {[list(x.shape) for x in trace.inputs]}"
                )
