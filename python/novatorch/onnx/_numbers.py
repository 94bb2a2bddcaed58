"""Sizes that may vary, and what a program computes from them.

They are ints and floats with the example's values, so any code takes them. Their arithmetic also
adds nodes to the graph. What loses track of one, such as `int(n)` or `range(n)`, shows as a
difference when the model is traced at a second size.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import novatorch
from novatorch.onnx._graph import DTYPE_CODES, Edge, Graph, Source, is_called_by_us

Rule = Callable[..., Edge]


class Symbolic:
    """Once its graph is finished, it acts as the plain number."""

    graph: Graph
    edge: Edge

    def __reduce__(self) -> Any:
        return type(plain(self)), (plain(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Symbolic:
        return self


class SymInt(Symbolic, int):
    pass


class SymFloat(Symbolic, float):
    pass


def is_followed(value: Any) -> bool:
    return isinstance(value, Symbolic) and not value.graph.is_finished


def are_one_size(a: Any, b: Any) -> bool:
    """Whether two numbers are known to be equal for any input."""
    if is_followed(a) and is_followed(b):
        return a.edge is b.edge
    return not is_followed(a) and not is_followed(b) and plain(a) == plain(b)


def plain(value: Any) -> Any:
    if isinstance(value, SymInt):
        return int.__int__(value)
    return float.__float__(value) if isinstance(value, SymFloat) else value


def symbolic(graph: Graph, value: int | float, edge: Edge) -> Any:
    number = SymInt(value) if isinstance(value, int) else SymFloat(value)
    number.graph, number.edge = graph, edge
    return number


def frozen(value: Any) -> Any:
    """The example's value, for a use that the graph cannot follow."""
    if is_followed(value) and value.edge.source == Source.DATA:
        raise value.graph.refuse(
            "Python reads a size that depends on the inputs' values, and an ONNX graph would keep "
            "the example's; write it so that it works for any size, 0 included"
        )
    return plain(value)


def edge_of_number(graph: Graph, value: Any, dtype: novatorch.dtype) -> Edge:
    if not is_followed(value):
        return graph.literal(plain(value), dtype)
    own = novatorch.int64 if isinstance(value, int) else novatorch.float64
    edge: Edge = value.edge
    return edge if dtype == own else graph.add("Cast", [edge], {"to": DTYPE_CODES[dtype]})[0]


def _node(name: str, **attributes: Any) -> Rule:
    return lambda graph, *edges: graph.add(name, list(edges), attributes)[0]


_subtract, _divide, _less = _node("Sub"), _node("Div"), _node("Less")
_to_int, _to_float = (
    _node("Cast", to=DTYPE_CODES[d]) for d in (novatorch.int64, novatorch.float64)
)


def _floor(graph: Graph, x: Edge) -> Edge:
    """As int64. Not every runtime has Floor for doubles."""
    whole = _to_int(graph, x)
    return _subtract(graph, whole, _to_int(graph, _less(graph, x, _to_float(graph, whole))))


def _ceil(graph: Graph, x: Edge) -> Edge:
    return _node("Neg")(graph, _floor(graph, _node("Neg")(graph, x)))


def _floor_divide(graph: Graph, a: Edge, b: Edge) -> Edge:
    return _divide(graph, _subtract(graph, a, _node("Mod")(graph, a, b)), b)


def _extreme(is_max: bool) -> Rule:
    return lambda graph, a, b: _node("Where")(
        graph, _less(graph, a, b), *((b, a) if is_max else (a, b))
    )


def _apply(
    compute: Callable[..., Any], rule: Rule, operands: tuple[Any, ...], dtype: Any = None
) -> Any:
    value = compute(*map(plain, operands))
    graph = next((number.graph for number in operands if is_followed(number)), None)
    if graph is None or not isinstance(value, int | float):
        return value
    dtype = dtype or (novatorch.int64 if isinstance(value, int) else novatorch.float64)
    return symbolic(graph, value, rule(graph, *(edge_of_number(graph, n, dtype) for n in operands)))


def extreme(builtin: Callable[..., Any], a: Any, b: Any) -> Any:
    """Python's `max` or `min` of two numbers."""
    is_float = isinstance(a, float) or isinstance(b, float)
    compute = (lambda *pair: float(builtin(pair))) if is_float else builtin
    return _apply(compute, _extreme(builtin(0, 1)), (a, b))


def _arithmetic(name: str, a: Any, b: Any) -> Any:
    if not isinstance(a, int | float) or not isinstance(b, int | float):
        return NotImplemented
    if name == "mul" and type(a) is int and a == 1:  # with which math.prod starts
        return b
    if name in ("floordiv", "mod") and (isinstance(a, float) or isinstance(b, float)):
        return math.floor(a / b) * 1.0 if name == "floordiv" else a - (a // b) * b
    return _apply(getattr(operator, name), _ARITHMETIC[name], (a, b))


_ARITHMETIC = {
    "add": _node("Add"),
    "sub": _subtract,
    "mul": _node("Mul"),
    "truediv": _divide,
    "floordiv": _floor_divide,
    "mod": _node("Mod"),
    "pow": _node("Pow"),
}


def _define(cls: type, name: str, method: Callable[..., Any]) -> None:
    setattr(cls, f"__{name}__", method)


def _comparison(name: str) -> Callable[..., Any]:
    def compare(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        is_same = are_one_size(self, other)
        read = plain if is_same or is_called_by_us() else frozen
        return getattr(operator, name)(read(self), read(other))

    return compare


for _name in _ARITHMETIC:
    _define(Symbolic, _name, lambda a, b, name=_name: _arithmetic(name, a, b))
    _define(Symbolic, f"r{_name}", lambda b, a, name=_name: _arithmetic(name, a, b))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    _define(Symbolic, _name, _comparison(_name))
for _round, _rule in (math.floor, _floor), (math.ceil, _ceil), (math.trunc, _to_int):
    _name = _round.__name__
    _define(SymInt, _name, lambda x: x)
    _define(
        SymFloat,
        _name,
        lambda x, f=_round, rule=_rule: _apply(f, rule, (x,), novatorch.float64),
    )
_define(Symbolic, "divmod", lambda a, b: (a // b, a % b))
_define(Symbolic, "rdivmod", lambda b, a: (a // b, a % b))
_define(Symbolic, "neg", lambda x: 0 - x)
_define(Symbolic, "pos", lambda x: x)
_define(Symbolic, "abs", lambda x: _apply(abs, _node("Abs"), (x,)))
_define(Symbolic, "hash", lambda x: hash(plain(x)))
_define(Symbolic, "bool", lambda x: x != 0)
_define(Symbolic, "int", lambda x: int(plain(x) if is_called_by_us() else frozen(x)))
