"""A nested state as a flat table, and the part of each tensor that this rank has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from novatorch import Tensor
from novatorch.distributed.checkpoint.metadata import KeyPath
from novatorch.distributed.checkpoint.state_dict import state_dict_with_all_entries
from novatorch.distributed.checkpoint.stateful import Stateful
from novatorch.distributed.tensor import DTensor
from novatorch.optim import Optimizer


class Leaf(NamedTuple):
    path: KeyPath
    container: Any
    key: Any
    value: Any


def with_states(state: Mapping[str, Any]) -> dict[str, Any]:
    """The same, with each Stateful value's state in its place."""

    def state_of(value: Any) -> Any:
        if isinstance(value, Optimizer):
            return state_dict_with_all_entries(value)
        return value.state_dict() if isinstance(value, Stateful) else value

    return {key: state_of(value) for key, value in state.items()}


def _is_branch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, Tensor) or _is_branch(item) for item in value)
    return isinstance(value, Mapping) and len(value) > 0


def _leaves(tree: Any, path: KeyPath) -> Iterator[Leaf]:
    is_mapping = isinstance(tree, Mapping)
    for key, value in tree.items() if is_mapping else enumerate(tree):
        here = (*path, str(key) if is_mapping else key)
        if _is_branch(value):
            yield from _leaves(value, here)
        else:
            yield Leaf(here, tree, key, value)


def flattened(state: Mapping[str, Any]) -> dict[str, Leaf]:
    table: dict[str, Leaf] = {}
    for leaf in _leaves(state, ()):
        if table.setdefault(key := ".".join(map(str, leaf.path)), leaf) is not leaf:
            raise ValueError(f"two values of the state have the dotted key {key!r}; rename one")
    return table


def own_part(x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """A plain tensor over this rank's values, and where it starts in the whole."""
    if not isinstance(x, DTensor):
        return x.detach(), (0,) * x.ndim
    if x._layout.reduced() is not x._layout:
        raise ValueError("a checkpoint cannot hold a Partial DTensor; redistribute it first")
    return x._local_tensor, x._layout.region()[1]
