"""Nested tuples, lists and dicts, as a flat list of leaves and a way to put them back."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class TreeSpec(NamedTuple):
    """A tree's form: the tree itself, with 0 for each leaf."""

    skeleton: Any


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A like tree of `function(leaf, ...)`, with the leaves of `others` at the same place."""
    if isinstance(tree, dict):
        result = copy.copy(tree)
        for key, item in tree.items():
            result[key] = tree_map(function, item, *(other[key] for other in others))
        return result
    if not isinstance(tree, tuple | list):
        return function(tree, *others)
    items = [tree_map(function, *parts) for parts in zip(tree, *others, strict=True)]
    return type(tree)(*items) if hasattr(tree, "_make") else type(tree)(items)


def tree_map_only(kind: type | tuple[type, ...], function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map` for the leaves of a class. The others stay as they are."""
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, tree)


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves, in order."""
    if not isinstance(tree, dict | tuple | list):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree
    return [leaf for item in items for leaf in tree_leaves(item)]


def tree_flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    """The leaves, and what `tree_unflatten` needs to put others in their places."""
    return tree_leaves(tree), TreeSpec(tree_map(lambda _: 0, tree))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """A tree of this form with these leaves."""
    values = list(leaves)
    if len(values) != (wanted := len(tree_leaves(treespec.skeleton))):
        raise ValueError(f"tree_unflatten: got {len(values)} leaves for a tree of {wanted}")
    rest: Iterator[Any] = iter(values)
    return tree_map(lambda _: next(rest), treespec.skeleton)
