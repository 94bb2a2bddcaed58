"""An ordered list of nodes that can be edited while it is walked."""

from __future__ import annotations

import builtins
import copy
import inspect
import keyword
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from novatorch.fx._codegen import PythonCode, python_code
from novatorch.fx.node import OPS, Argument, Node, Target, map_aggregate, map_arg
from novatorch.nn import Module

Args = tuple[Argument, ...] | None
Kwargs = dict[str, Argument] | None

_RESERVED = frozenset([*keyword.kwlist, *vars(builtins), "self", "torch"])


class _Nodes:
    """A view of a graph's nodes. A loop over it meets nodes that are added ahead of it."""

    def __init__(self, graph: Graph, direction: str = "next") -> None:
        self._graph, self._direction = graph, direction

    def __len__(self) -> int:
        return self._graph._count

    def __iter__(self) -> Iterator[Node]:
        node = root = self._graph._root
        while (node := getattr(node, self._direction)) is not root:
            if not node._erased:
                yield node

    def __reversed__(self) -> _Nodes:
        return _Nodes(self._graph, "prev" if self._direction == "next" else "next")


class _InsertionPoint:
    """It takes effect at once. As a context, it restores the earlier point at its end."""

    def __init__(self, graph: Graph, insert: Callable[[Node], None]) -> None:
        self._graph, self._earlier, graph._insert = graph, graph._insert, insert

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self._graph._insert = self._earlier


class Graph:
    """The calls of a `forward`. After editing that of a `GraphModule`, call its `recompile`."""

    def __init__(self, owning_module: Module | None = None, tracer_cls: type | None = None) -> None:
        self.owning_module, self._tracer_cls = owning_module, tracer_cls
        self._root = Node(self, "", "root", "", (), {})
        self._insert: Callable[[Node], None] = self._root.prepend
        self._count = 0
        self._names: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def _new_name(self, wanted: str) -> str:
        name = re.sub(r"[^0-9a-zA-Z_]+", "_", wanted) or "_unnamed"
        name = f"_{name}" if name[0].isdigit() else name
        numbered = re.fullmatch(r"(.+)_(\d+)", name)
        stem = numbered[1] if numbered else name
        while name in self._names or name in _RESERVED:
            number = self._last_numbers[stem] = self._last_numbers.get(stem, 0) + 1
            name = f"{stem}_{number}"
        self._names.add(name)
        return name

    def create_node(
        self,
        op: str,
        target: Target,
        args: Args = None,
        kwargs: Kwargs = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """A new node at the insertion point, which is at first the end."""
        if op not in OPS:
            raise ValueError(f"create_node: got the op {op!r}; pass one of {', '.join(OPS)}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            raise ValueError(f"create_node: {target!r} cannot be the target of {op}")
        if name is None:
            name = getattr(target, "__name__", target if isinstance(target, str) else "call")
            name = re.sub(r"^__(.+)__$", r"\1", name.lstrip("*"))
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        node = Node(self, self._new_name(name), op, target, args or (), kwargs or {}, type_expr)
        self._insert(node)
        self._count += 1
        return node

    def placeholder(
        self, name: str, type_expr: Any = None, default_value: Any = inspect.Parameter.empty
    ) -> Node:
        args = () if default_value is inspect.Parameter.empty else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(
        self, module_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None
    ) -> Node:
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(
        self, method_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None
    ) -> Node:
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Args = None,
        kwargs: Kwargs = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Argument, type_expr: Any = None) -> Node:
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def output_node(self) -> Node:
        return self.find_nodes(op="output")[-1]

    def find_nodes(self, *, op: str, target: Target = None, sort: bool = True) -> list[Node]:
        """They are always in order."""
        return [n for n in self.nodes if n.op == op and (target is None or n.target == target)]

    def inserting_before(self, n: Node | None = None) -> _InsertionPoint:
        """With no node, at the start."""
        return _InsertionPoint(self, self._root.append if n is None else n.prepend)

    def inserting_after(self, n: Node | None = None) -> _InsertionPoint:
        """Each new node comes directly after `n`. With no node, at the end."""
        return _InsertionPoint(self, self._root.prepend if n is None else n.append)

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.users:
            raise RuntimeError(f"erase_node: {to_erase} still has users: {list(to_erase.users)}")
        if to_erase.graph is not self:
            raise RuntimeError(f"erase_node: {to_erase} belongs to another graph")
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._use(*map_arg((to_erase.args, to_erase.kwargs), lambda node: None))
            to_erase._erased = True
            self._count -= 1

    def node_copy(
        self, node: Node, arg_transform: Callable[[Node], Argument] = lambda x: x
    ) -> Node:
        """A copy of another graph's node. `arg_transform` gives its inputs in this graph."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        twin = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        twin.meta = copy.copy(node.meta)
        return twin

    def graph_copy(self, g: Graph, val_map: dict[Node, Any]) -> Argument:
        """Copies the nodes that `val_map` lacks and adds them to it. Returns the output's value."""
        for node in g.nodes:
            if node.op == "output":
                return map_arg(node.args[0], val_map.__getitem__)
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Returns whether it erased anything."""
        before = self._count
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._count < before

    def lint(self) -> None:
        """Raises if a node uses one that is not before it, or names what its module lacks."""
        seen: set[Node] = set()
        for node in self.nodes:
            if late := [used for used in node.all_input_nodes if used not in seen]:
                raise RuntimeError(f"lint: {node} uses {late[0]}, which is not defined before it")
            if self.owning_module is not None and node.op in ("get_attr", "call_module"):
                try:
                    operator.attrgetter(node.target)(self.owning_module)
                except AttributeError as error:
                    raise RuntimeError(f"lint: {node} names {node.target}: {error}") from None
            seen.add(node)

    def python_code(self, root_module: str = "self", *, verbose: bool = False) -> PythonCode:
        """With `verbose`, comments give the shapes that `ShapeProp` found."""
        return python_code(list(self.nodes), root_module, verbose)

    def print_tabular(self) -> None:
        rows = [("opcode", "name", "target", "args", "kwargs")]
        rows += [(n.op, n.name, str(n.target), str(n.args), str(n.kwargs)) for n in self.nodes]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows[0], ["-" * width for width in widths], *rows[1:]:
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    # A flat list, since following the ring of nodes would overflow the stack.
    def __getstate__(self) -> list[Any]:
        places = {node: _Place(at) for at, node in enumerate(self.nodes)}
        return [
            (n.op, n.target, *map_arg((n.args, n.kwargs), places.__getitem__), n.name, n.meta)
            for n in self.nodes
        ]

    def __setstate__(self, state: list[Any]) -> None:
        Graph.__init__(self)
        made: list[Node] = []
        for op, target, args, kwargs, name, meta in state:
            args, kwargs = map_aggregate(
                (args, kwargs), lambda leaf: made[leaf] if isinstance(leaf, _Place) else leaf
            )
            made.append(self.create_node(op, target, args, kwargs, name))
            made[-1].meta = meta

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        twin = Graph(tracer_cls=self._tracer_cls)
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            copies[node] = twin.node_copy(node, copies.__getitem__)
        return twin


class _Place(int):
    """A node, by its position."""
