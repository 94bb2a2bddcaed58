"""Which sizes of a graph's values are fixed, by ONNX's own shape inference.

A fixed size goes to the program as a plain int, so it costs no nodes and Python may branch on it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core._overrides import DisableTorchFunction
from novatorch.onnx._graph import DTYPE_CODES, Edge, Graph, Node

_MOST_SETTINGS = 64  # the values of a constant up to this size may decide a shape


class Inference:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._types, self._done = graph, dict[Edge, Any](), 0

    def declare(self, edge: Edge, x: Tensor, sizes: Sequence[Any]) -> None:
        """Adds what the program has said of a value. Only plain ints count as fixed."""
        from onnx import helper

        fixed = [
            size if type(size) is int else self.fixed_size(edge, axis)
            for axis, size in enumerate(sizes)
        ]
        self._types[edge] = helper.make_tensor_type_proto(DTYPE_CODES.get(x.dtype, 0), fixed)

    def fixed_size(self, edge: Edge, axis: int) -> int | None:
        with DisableTorchFunction():
            for node in self._graph.nodes[self._done :]:
                self._infer(node)
        self._done = len(self._graph.nodes)
        sizes = self._types[edge].tensor_type.shape.dim if edge in self._types else ()
        return (
            sizes[axis].dim_value
            if axis < len(sizes) and sizes[axis].HasField("dim_value")
            else None
        )

    def _infer(self, node: Node) -> None:
        from onnx import checker, helper, numpy_helper, shape_inference

        names = [f"input_{index}" if edge else "" for index, edge in enumerate(node.inputs)]
        types, values = {}, {}
        for name, edge in zip(names, node.inputs, strict=True):
            if edge and (x := edge.constant) is not None:
                types[name] = helper.make_tensor_type_proto(DTYPE_CODES.get(x.dtype, 0), x.shape)
                if x.numel() <= _MOST_SETTINGS and x.dtype in (novatorch.int64, novatorch.float32):
                    values[name] = numpy_helper.from_array(x.cpu().numpy())
            elif edge in self._types:
                types[name] = self._types[edge]
            elif edge:
                return
        outputs = {f"output_{index}": edge for index, edge in enumerate(node.outputs)}
        proto = helper.make_node(node.operator, names, list(outputs), **node.attributes)
        opsets = [helper.make_opsetid("", self._graph.opset)]
        # A node that ONNX refuses is reported with the whole graph, if an output needs it.
        with contextlib.suppress(checker.ValidationError, shape_inference.InferenceError):
            inferred = shape_inference.infer_node_outputs(
                self._graph.schema(node.operator), proto, types, values, opset_imports=opsets
            )
            for name, type_proto in inferred.items():
                self._types.setdefault(outputs[name], type_proto)
