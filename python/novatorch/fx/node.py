"""One call of a graph, and the nested arguments through which it uses others."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import novatorch

if TYPE_CHECKING:
    from novatorch.fx.graph import Graph

Target = Any  # a name, or for `call_function` the function
Argument = Any
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

OPS = "placeholder", "get_attr", "call_function", "call_method", "call_module", "output"
_side_effectful_functions: set[Callable[..., Any]] = {novatorch._assert, operator.setitem}


def has_side_effect(fn: AnyFunction) -> AnyFunction:
    """Keeps the calls of a function in a graph, even if nothing uses their results."""
    _side_effectful_functions.add(fn)
    return fn


def map_aggregate(a: Argument, fn: Callable[[Any], Any]) -> Argument:
    """Applies `fn` to the leaves of nested tuples, lists, dicts and slices."""
    if isinstance(a, tuple):
        items = [map_aggregate(item, fn) for item in a]
        return type(a)(*items) if hasattr(a, "_fields") else tuple(items)
    if isinstance(a, list):
        return [map_aggregate(item, fn) for item in a]
    if isinstance(a, dict):
        return {key: map_aggregate(item, fn) for key, item in a.items()}
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    return fn(a)


def map_arg(a: Argument, fn: Callable[[Node], Any]) -> Argument:
    """Applies `fn` to the nodes among those leaves."""
    return map_aggregate(a, lambda leaf: fn(leaf) if isinstance(leaf, Node) else leaf)


def leaves_of(a: Argument) -> list[Any]:
    """Those leaves, in order."""
    leaves: list[Any] = []
    map_aggregate(a, leaves.append)
    return leaves


class Node:
    """`op` says what kind of call it is. `users` follows assignments to `args` and `kwargs`."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Target,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        return_type: Any = None,
    ) -> None:
        self.graph, self.name, self.op, self.target, self.type = (
            graph,
            name,
            op,
            target,
            return_type,
        )
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}
        self.prev = self.next = self  # a graph's nodes form a ring through its root
        self._erased = False
        self._input_nodes: dict[Node, None] = {}
        self._use(args, kwargs)

    def _use(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        self._args, self._kwargs = map_arg((tuple(args), kwargs), lambda node: node)
        for node in self._input_nodes:
            del node.users[self]
        leaves = leaves_of((args, kwargs))
        self._input_nodes = {leaf: None for leaf in leaves if isinstance(leaf, Node)}
        for node in self._input_nodes:
            node.users[self] = None

    @property
    def args(self) -> tuple[Argument, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Argument, ...]) -> None:
        self._use(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Argument]:
        """Change them by assignment, or with `update_kwarg`."""
        return _ReadOnly(self._kwargs)

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Argument]) -> None:
        self._use(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._input_nodes)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self.args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Argument) -> None:
        self.args = (*self.args[:idx], arg, *self.args[idx:])

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def _unlink(self) -> None:
        """Its own links stay, so a loop that is at it goes on."""
        self.prev.next, self.next.prev = self.next, self.prev

    def prepend(self, x: Node) -> None:
        """Moves `x` to just before this node."""
        if x.graph is not self.graph:
            raise RuntimeError(f"prepend: {x} belongs to another graph")
        if x is not self:
            x._unlink()
            x.prev, x.next = self.prev, self
            self.prev.next = self.prev = x

    def append(self, x: Node) -> None:
        """Moves `x` to just after this node."""
        self.next.prepend(x)

    def replace_input_with(self, old_input: Node, new_input: Argument) -> None:
        both = self._args, self._kwargs
        self._use(*map_arg(both, lambda node: new_input if node is old_input else node))

    def replace_all_uses_with(
        self,
        replace_with: Argument,
        delete_user_cb: Callable[[Node], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list[Node]:
        """Returns the users that it changed: all, or those for which the callback is true."""
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = list(filter(delete_user_cb, self.users))
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self) -> bool:
        """Whether it must stay although nothing uses its result, as a write in place must."""
        if self.op == "call_module":
            owner = self.graph.owning_module
            layer = None if owner is None else owner.get_submodule(self.target)
            return any(getattr(layer, name, False) for name in ("_is_impure", "inplace"))
        if self.op not in ("call_function", "call_method"):
            return self.op != "get_attr"
        name = getattr(self.target, "__name__", self.target)
        is_operator = getattr(operator, str(name), None) is self.target  # such as `and_`
        writes = str(name).endswith("_") and not str(name).endswith("__") and not is_operator
        by_keyword = self._kwargs.get("inplace") or self._kwargs.get("out") is not None
        return bool(writes or by_keyword or self.target in _side_effectful_functions)

    def format_node(self) -> str:
        """Its line in the text of a graph."""
        args, kwargs = map_arg((self._args, self._kwargs), lambda node: _Shown(f"%{node}"))
        if self.op == "output":
            return f"return {self._args[0]}"
        target = getattr(self.target, "__name__", self.target)
        head = f"%{self} : [num_users={len(self.users)}] = {self.op}[target={target}]"
        has_arguments = self.op not in ("placeholder", "get_attr")
        return f"{head}(args = {args}, kwargs = {kwargs})" if has_arguments else head

    def __repr__(self) -> str:
        return self.name


class _Shown(str):
    """Text that `repr` leaves as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self


class _ReadOnly(dict[str, Any]):
    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a node's kwargs cannot be changed in place; assign a new dict to them")

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
