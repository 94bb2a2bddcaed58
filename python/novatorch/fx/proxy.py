"""Stand-ins for values, which add a node to a graph for everything that is done with them."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from novatorch import Tensor, einsum
from novatorch._core import _overrides
from novatorch.fx._codegen import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from novatorch.fx.graph import Graph
from novatorch.fx.node import Argument, Node, Target, leaves_of, map_aggregate
from novatorch.overrides import is_tensor_method_or_property


class TraceError(ValueError):
    """The traced code needs a value that is only known when it runs."""


class TracerBase:
    """Turns what proxies report into nodes. Subclasses may override each step."""

    graph: Graph

    def create_node(
        self,
        kind: str,
        target: Target,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        args, kwargs = self.create_arg(tuple(args)), self.create_arg(kwargs)
        node = self.create_node(kind, target, args, kwargs, name, type_expr)
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Argument:
        """A value as a node's argument. What is not a proxy stays in the graph as a constant."""
        if isinstance(a, dict) and any(isinstance(key, Proxy) for key in leaves_of(list(a))):
            raise TraceError("a traced value cannot be the key of a dict")
        if isinstance(a, dict):
            return {key: self.create_arg(value) for key, value in a.items()}
        if isinstance(a, tuple | list):
            items = [self.create_arg(item) for item in a]
            if hasattr(a, "_fields"):
                return type(a)(*items)
            return items if isinstance(a, list) else tuple(items)
        if isinstance(a, slice):
            return map_aggregate(a, self.create_arg)
        if isinstance(a, Proxy):
            return a.node
        if hasattr(type(a), "__dataclass_fields__"):
            fields = {name: self.create_arg(getattr(a, name)) for name in a.__dataclass_fields__}
            return self.create_node("call_function", type(a), (), fields)
        held = leaves_of([list(a) if isinstance(a, set) else getattr(a, "__dict__", None)])
        if any(isinstance(value, Proxy) for value in held):
            raise NotImplementedError(f"a graph cannot hold a {type(a).__name__} of traced values")
        return a

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError("symbolically traced variables cannot be used as inputs to control flow")

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(
            "Proxy object cannot be iterated, since its length is not known. Index it, or unpack "
            "it into a fixed number of names"
        )

    def keys(self, obj: Proxy) -> Any:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """Adds to an existing graph, at its insertion point."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


class Proxy:
    """The value of a node."""

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        _overrides.class_overrides(Proxy)  # so that functions written in Python see it too
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> Attribute:
        if name.startswith("__"):  # protocols that Python and NumPy ask for
            raise AttributeError(name)
        return Attribute(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        """The caller's next instruction tells how many names it unpacks into."""
        caller = sys._getframe(1)
        instructions = dis.get_instructions(caller.f_code)
        current = next(each for each in instructions if each.offset >= caller.f_lasti)
        if current.opname == "UNPACK_SEQUENCE":
            return (operator.getitem(self, i) for i in range(current.argval))
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def __len__(self) -> int:
        raise RuntimeError(
            "'len' is not supported in symbolic tracing by default. To record its calls, put "
            "torch.fx.wrap('len') at the top level of your module"
        )

    def keys(self) -> Any:
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = next(x.tracer for x in leaves_of((args, kwargs)) if isinstance(x, Proxy))
        if func is einsum and isinstance(args[-1], tuple | list):  # passes expect one form
            args = (*args[:-1], *args[-1]) if isinstance(args[0], str) else args
        if args and isinstance(args[0], Tensor) and is_tensor_method_or_property(func):
            return tracer.create_proxy("call_method", func.__name__, args, kwargs or {})
        return tracer.create_proxy("call_function", func, args, kwargs or {})


class Attribute(Proxy):
    """`root.name`. It gets a node only if it is used as a value, and not called as a method."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            arguments = self.root, self.attr
            self._node = self.tracer.create_proxy("call_function", getattr, arguments, {}).node
        return self._node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


def _recorder(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Proxy]:
    def record(self: Proxy, *others: Any) -> Proxy:
        operands = (*others, self) if is_reflected else (self, *others)
        return self.tracer.create_proxy("call_function", function, operands, {})

    return record


for _name in *BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "abs", "getitem", "setitem":
    setattr(Proxy, f"__{_name.rstrip('_')}__", _recorder(getattr(operator, _name)))
for _name in BINARY_OPERATORS:
    setattr(Proxy, f"__r{_name.rstrip('_')}__", _recorder(getattr(operator, _name), True))
