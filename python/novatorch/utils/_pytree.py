"""Nested containers, as a flat list of leaves and a way to put them back.

Only registered classes are containers. Anything else is a leaf, a subclass of `dict` too.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from novatorch._C import Size

Context = Any
PyTree = Any
DumpableContext = Any
Flattened = tuple[list[Any], Context]
FlattenFunc = Callable[[Any], Flattened]
UnflattenFunc = Callable[[Iterable[Any], Context], Any]
FlattenWithKeysFunc = Callable[[Any], tuple[list[tuple[Any, Any]], Context]]
IsLeaf = Callable[[Any], bool] | None


class KeyEntry:
    """One step of the path to a leaf."""

    def get(self, parent: Any) -> Any:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        ((name, value),) = vars(self).items()
        return f"{type(self).__name__}({name}={value!r})"


KeyPath = tuple[KeyEntry, ...]


class SequenceKey(KeyEntry):
    def __init__(self, idx: int) -> None:
        self.idx = idx

    def get(self, parent: Any) -> Any:
        return parent[self.idx]

    def __str__(self) -> str:
        return f"[{self.idx}]"


class MappingKey(KeyEntry):
    def __init__(self, key: Any) -> None:
        self.key = key

    def get(self, parent: Any) -> Any:
        return parent[self.key]

    def __str__(self) -> str:
        return f"[{self.key!r}]"


class GetAttrKey(KeyEntry):
    def __init__(self, name: str) -> None:
        self.name = name

    def get(self, parent: Any) -> Any:
        return getattr(parent, self.name)

    def __str__(self) -> str:
        return f".{self.name}"


# The registry


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenWithKeysFunc | None


class _SerializeNodeDef(NamedTuple):
    serialized_type_name: str | None
    to_dumpable_context: Callable[[Context], Any] | None
    from_dumpable_context: Callable[[Any], Context] | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}
SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerializeNodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: FlattenWithKeysFunc | None = None,
) -> None:
    """Makes `cls` a container. `flatten_fn` gives the two arguments of `unflatten_fn`."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError("pass both to_dumpable_context and from_dumpable_context, or neither")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    SUPPORTED_SERIALIZED_TYPES[cls] = _SerializeNodeDef(
        serialized_type_name, to_dumpable_context, from_dumpable_context
    )


_register_pytree_node = register_pytree_node


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls], SUPPORTED_SERIALIZED_TYPES[cls]


def _keyed(flatten: FlattenFunc, keys: Callable[[Any], Iterable[KeyEntry]]) -> FlattenWithKeysFunc:
    def flatten_with_keys(node: Any) -> Flattened:
        children, context = flatten(node)
        return list(zip(keys(node), children, strict=True)), context

    return flatten_with_keys


def register_dataclass(cls: Any, *, serialized_type_name: str | None = None) -> None:
    """Makes a dataclass a container of those of its fields that are not None."""
    import dataclasses

    fields = [field.name for field in dataclasses.fields(cls) if field.init]

    def present(node: Any) -> list[str]:
        return [name for name in fields if getattr(node, name) is not None]

    def flatten(node: Any) -> Flattened:
        return [getattr(node, name) for name in present(node)], present(node)

    register_pytree_node(
        cls,
        flatten,
        lambda children, names: cls(**dict.fromkeys(fields) | _dict_unflatten(children, names)),
        serialized_type_name=serialized_type_name,
        flatten_with_keys_fn=_keyed(flatten, lambda node: map(GetAttrKey, present(node))),
    )


def _list_flatten(node: Iterable[Any]) -> Flattened:
    return list(node), None


def _dict_flatten(node: Mapping[Any, Any]) -> Flattened:
    return list(node.values()), list(node.keys())


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def _positions(node: Sequence[Any]) -> Iterable[KeyEntry]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Mapping[Any, Any]) -> Iterable[KeyEntry]:
    return map(MappingKey, node)


_dict_flatten_with_keys = _keyed(_dict_flatten, _keys)

_BUILT_IN: tuple[tuple[Any, FlattenFunc, UnflattenFunc, Any], ...] = (
    (tuple, _list_flatten, lambda items, _: tuple(items), _positions),
    (list, _list_flatten, lambda items, _: list(items), _positions),
    (Size, _list_flatten, lambda items, _: Size(items), _positions),
    (deque, lambda node: (list(node), node.maxlen), deque, _positions),
    (dict, _dict_flatten, _dict_unflatten, _keys),
    (OrderedDict, _dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts)), _keys),
    (
        defaultdict,
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda items, context: defaultdict(context[0], _dict_unflatten(items, context[1])),
        _keys,
    ),
    (
        namedtuple,
        lambda node: (list(node), type(node)),
        lambda items, cls: cls(*items),
        lambda node: map(GetAttrKey, node._fields),
    ),
)
for _cls, _flatten, _unflatten, _keys_of in _BUILT_IN:
    register_pytree_node(
        _cls,
        _flatten,
        _unflatten,
        serialized_type_name=f"{_cls.__module__}.{_cls.__name__}",
        flatten_with_keys_fn=_keyed(_flatten, _keys_of),
    )


def is_namedtuple_instance(obj: object) -> bool:
    return isinstance(obj, tuple) and hasattr(obj, "_fields") and hasattr(obj, "_make")


def _get_node_type(tree: PyTree) -> Any:
    """The key of the registry. `namedtuple` stands for all its classes that have no entry."""
    cls = type(tree)
    return namedtuple if cls not in SUPPORTED_NODES and is_namedtuple_instance(tree) else cls


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return bool(is_leaf and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


_is_leaf = tree_is_leaf


# The structure of a tree


class TreeSpec:
    """A tree without its leaves: a container's class and context, and its children's specs."""

    def __init__(self, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = (type is None) + sum(c.num_leaves for c in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def _children_of(self, tree: PyTree) -> Sequence[Any]:
        """The children of a node like this one. Dicts of any kind and order match by their keys."""
        kind, dicts = _get_node_type(tree), (dict, OrderedDict, defaultdict)
        if kind in dicts and self.type in dicts:
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) == set(tree):
                return [tree[key] for key in keys]
        elif kind is self.type:
            children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            if len(children) == self.num_children and (kind is deque or context == self.context):
                return children
        raise ValueError(f"the tree {tree_structure(tree)} does not match {self}")

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this structure has its leaves."""
        if self.is_leaf():
            return [tree]
        pairs = zip(self.children_specs, self._children_of(tree), strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        values = list(leaves)
        if len(values) != self.num_leaves:
            raise ValueError(f"tree_unflatten: got {len(values)} leaves for {self}")
        return self._build(iter(values))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        if self.is_leaf():
            return "*"
        return f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, ())


treespec_leaf = LeafSpec
_LEAF = LeafSpec()


def _take_apart(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if tree_is_leaf(tree, is_leaf):
        leaves.append(tree)
        return _LEAF
    kind = _get_node_type(tree)
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_take_apart(child, is_leaf, leaves) for child in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, and what `tree_unflatten` needs to put others in their places."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: got a {type(treespec).__name__}; pass a TreeSpec second")
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def _broadcast_to_and_flatten(tree: PyTree, treespec: TreeSpec) -> list[Any] | None:
    """For each leaf of `treespec`, the leaf of `tree` at or above it. None if they do not match."""
    leaves, prefix = tree_flatten(tree)
    try:
        parts = prefix.flatten_up_to(treespec.unflatten([0] * treespec.num_leaves))
    except ValueError:
        return None
    return [leaf for leaf, part in zip(leaves, parts, strict=True) for _ in tree_leaves(part)]


def _dumpable(spec: TreeSpec) -> dict[str, Any]:
    import json

    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    name, dump, _ = SUPPORTED_SERIALIZED_TYPES[spec.type]
    if name is None:
        raise NotImplementedError(f"treespec_dumps: {spec.type} needs a serialized_type_name")
    context = dump(spec.context) if dump else json.dumps(spec.context)
    return {"type": name, "context": context, "children_spec": [*map(_dumpable, spec.children())]}


def treespec_dumps(treespec: TreeSpec) -> str:
    """The structure as JSON."""
    import json

    return json.dumps([1, _dumpable(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    """The structure that `treespec_dumps` wrote."""
    import json

    known = {entry[0]: (cls, entry[2]) for cls, entry in SUPPORTED_SERIALIZED_TYPES.items()}

    def restore(node: dict[str, Any]) -> TreeSpec:
        if node["type"] is None:
            return _LEAF
        if node["type"] not in known:
            raise NotImplementedError(f"treespec_loads: {node['type']} is not registered")
        cls, load = known[node["type"]]
        context = (load or json.loads)(node["context"])
        return TreeSpec(cls, context, map(restore, node["children_spec"]))

    return restore(json.loads(serialized)[1])


# Functions over leaves


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> Any:
    """A like tree of `func(leaf, ...)`, with the parts of `rests` at the same place."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> Any:
    """Calls `func` on each leaf for its effect, and returns the tree."""
    leaves, spec = tree_flatten(tree, is_leaf)
    deque(map(func, leaves, *map(spec.flatten_up_to, rests)), maxlen=0)
    return tree


def _test_for(kind: Any) -> Callable[[Any], bool]:
    if callable(kind) and not isinstance(kind, type):
        return kind
    return lambda leaf: isinstance(leaf, kind)


def map_only(kind: Any) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Decorates a function to skip what is not of that class, or fails that predicate."""
    test = _test_for(kind)
    return lambda func: functools.wraps(func)(lambda leaf: func(leaf) if test(leaf) else leaf)


def tree_map_only(kind: Any, func: Callable[..., Any], tree: PyTree, is_leaf: IsLeaf = None) -> Any:
    return tree_map(map_only(kind)(func), tree, is_leaf=is_leaf)


def tree_map_only_(kind: Any, func: Callable[..., Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map_(map_only(kind)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(kind: Any, pred: Callable[..., bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, filter(_test_for(kind), tree_leaves(tree, is_leaf))))


def tree_any_only(kind: Any, pred: Callable[..., bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, filter(_test_for(kind), tree_leaves(tree, is_leaf))))


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Each leaf after the keys that lead to it."""
    if tree_is_leaf(tree, is_leaf):
        return [((), tree)]
    with_keys = SUPPORTED_NODES[_get_node_type(tree)].flatten_with_keys_fn
    if with_keys is None:
        raise ValueError(f"{type(tree)} was registered without a flatten_with_keys_fn")
    return [
        ((key, *path), leaf)
        for key, child in with_keys(tree)[0]
        for path, leaf in tree_leaves_with_path(child, is_leaf)
    ]


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """`tree_map` of `func(path, leaf, ...)`."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *parts: func(next(paths), *parts), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    return functools.reduce(lambda parent, key: key.get(parent), kp, obj)
