"""The ONNX graph that an export builds, before it has names or is a protobuf."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import novatorch
from novatorch import Tensor

_PACKAGE = os.path.dirname(novatorch.__file__) + os.sep

# ONNX's numbers for the dtypes that we export.
DTYPE_CODES = {
    novatorch.float32: 1,
    novatorch.uint8: 2,
    novatorch.int8: 3,
    novatorch.uint16: 4,
    novatorch.int16: 5,
    novatorch.int32: 6,
    novatorch.int64: 7,
    novatorch.bool: 9,
    novatorch.float16: 10,
    novatorch.float64: 11,
    novatorch.uint32: 12,
    novatorch.bfloat16: 16,
    novatorch.float8_e4m3fn: 17,
    novatorch.float8_e5m2: 19,
}


class OnnxExporterError(RuntimeError):
    """The model does something that an ONNX graph cannot."""


class Source(IntEnum):
    """What a value follows from, besides the model's constants."""

    NOTHING = 0
    SIZES = 1  # those of the inputs that may vary
    DATA = 2  # the inputs' values, or chance


def is_called_by_us() -> bool:
    """Whether novatorch's own code asks. It compares sizes only to check its arguments."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals["__name__"] == "novatorch.onnx._numbers":
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_PACKAGE)


def callers_line() -> str:
    """The innermost line outside of novatorch, as a traceback would show it."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, "<novatorch>")):
        frame = frame.f_back
    return f'File "{frame.f_code.co_filename}", line {frame.f_lineno}, in {frame.f_code.co_name}'


@dataclass(eq=False)
class Edge:
    """A value of the graph: an input, a constant, or an output of a node."""

    source: Source
    node: Node | None = None
    constant: Tensor | None = None
    name: str = ""  # of an input, a parameter or a buffer


@dataclass(eq=False)
class Node:
    operator: str
    inputs: tuple[Edge | None, ...]
    attributes: dict[str, Any]
    line: str
    outputs: tuple[Edge, ...] = ()


@dataclass(eq=False)
class Graph:
    opset: int
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Edge] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    error: OnnxExporterError | None = None
    is_finished: bool = False
    _known: dict[Any, Any] = field(default_factory=dict)

    def refuse(self, reason: str) -> OnnxExporterError:
        """The error to raise. The first is kept, since the model's code may catch it."""
        error = OnnxExporterError(f"onnx.export: {reason}\n  {callers_line()}")
        self.error = self.error or error
        return error

    def schema(self, operator: str) -> Any:
        from onnx import defs

        if not defs.has(operator, self.opset):
            raise self.refuse(f"opset {self.opset} has no {operator}; pass a later opset_version")
        return defs.get_schema(operator, self.opset)

    def add(
        self, operator: str, inputs: list[Edge | None], attributes: dict[str, Any], outputs: int = 1
    ) -> tuple[Edge, ...]:
        """The outputs of a new node, or of an earlier one that computes the same."""
        if unknown := attributes.keys() - self.schema(operator).attributes.keys():
            raise self.refuse(
                f"{operator} has no {min(unknown)} in opset {self.opset}; pass a later "
                "opset_version"
            )
        while inputs and inputs[-1] is None:
            inputs.pop()
        key = operator, *inputs, repr(attributes), outputs
        is_random = operator.startswith("Random")
        if is_random or key not in self._known:
            node = Node(operator, tuple(inputs), attributes, callers_line())
            source = max((edge.source for edge in inputs if edge), default=Source.NOTHING)
            node.outputs = tuple(
                Edge(Source.DATA if is_random else source, node) for _ in range(outputs)
            )
            self.nodes.append(node)
            self._known[key] = node.outputs
        edges: tuple[Edge, ...] = self._known[key]
        return edges

    def literal(self, value: Any, dtype: novatorch.dtype) -> Edge:
        """A number, or a list of them."""
        key = repr(value), dtype
        if key not in self._known:
            wide = novatorch.float64 if dtype.is_floating_point else novatorch.int64
            with novatorch._C.DisableTorchFunction():  # type: ignore[attr-defined]
                constant = novatorch.tensor(value, dtype=wide, device="cpu").to(dtype)
            self._known[key] = Edge(Source.NOTHING, constant=constant)
        edge: Edge = self._known[key]
        return edge

    def prune(self) -> None:
        """Drops the nodes that no output needs."""
        needed: set[Edge | None] = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        self.nodes, self._known = kept[::-1], {}


def bytes_of(x: Tensor) -> Any:
    """The row-major values, as an array of bytes."""
    return x.detach().cpu().contiguous().view(-1).view(novatorch.uint8).numpy()


def _are_equal(a: Tensor, b: Tensor) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return a.is_set_to(b) or bool((bytes_of(a) == bytes_of(b)).all())


def first_difference(one: Graph, other: Graph) -> str | None:
    """The line that made the first node in which the graphs differ, if they do."""
    twins: dict[Edge | None, Edge | None] = {None: None}
    twins.update(zip(one.inputs, other.inputs, strict=True))

    def are_twins(a: Edge | None, b: Edge | None) -> bool:
        if a and b and a.constant is not None and b.constant is not None:
            return _are_equal(a.constant, b.constant)
        return a in twins and twins[a] is b

    def form(node: Node) -> tuple[Any, ...]:
        return node.operator, repr(node.attributes), len(node.inputs), len(node.outputs)

    for a, b in zip(one.nodes, other.nodes, strict=False):
        if form(a) != form(b) or not all(map(are_twins, a.inputs, b.inputs)):
            return a.line if a.line == b.line else f"{a.line}, or\n  {b.line}"
        twins.update(zip(a.outputs, b.outputs, strict=True))
    if len(one.nodes) != len(other.nodes):
        return max(one.nodes, other.nodes, key=len)[min(len(one.nodes), len(other.nodes))].line
    are_same = len(one.outputs) == len(other.outputs) and all(
        map(are_twins, one.outputs, other.outputs)
    )
    return None if are_same else "What the model returns"
