"""The tensors in nested tuples, lists and dicts, subclasses included.

Unlike `utils._pytree`, this needs no class to be registered, which suits the inputs and results of
other people's modules.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from novatorch._core._tensor import Tensor


def map_nested(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A like tree of `function(leaf, ...)`, with the leaves of `others` at the same place."""
    if isinstance(tree, dict):
        result = copy.copy(tree)
        for key, item in tree.items():
            result[key] = map_nested(function, item, *(other[key] for other in others))
        return result
    if not isinstance(tree, tuple | list):
        return function(tree, *others)
    items = [map_nested(function, *parts) for parts in zip(tree, *others, strict=True)]
    return type(tree)(*items) if hasattr(tree, "_make") else type(tree)(items)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """A like tree with `function(tensor)` in the place of each tensor."""
    return map_nested(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def tensors_in(tree: Any) -> list[Tensor]:
    """The tensors, in the order in which `map_tensors` meets them."""
    if not isinstance(tree, dict | tuple | list):
        return [tree] if isinstance(tree, Tensor) else []
    items = tree.values() if isinstance(tree, dict) else tree
    return [tensor for item in items for tensor in tensors_in(item)]
