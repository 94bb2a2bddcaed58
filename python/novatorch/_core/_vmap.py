"""The levels of `vmap`. src/ops/batching/ does the work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from novatorch import _C
from novatorch._core._tensor import Tensor

Level = tuple[int, int]  # its id, which rises with time, and its count of samples

_randomness: dict[Level, str] = {}  # of the open levels


class Mapping:
    """The block of one level."""

    def __init__(self, size: int, randomness: str = "error") -> None:
        self._size, self._randomness = size, randomness

    def __enter__(self) -> Self:
        self._level = _C._vmap_begin(self._size, self._randomness)
        _randomness[self._level] = self._randomness
        return self

    def __exit__(self, *exception: object) -> None:
        _C._vmap_end()
        del _randomness[self._level]

    def hide(self, x: Tensor, dim: int = 0) -> Tensor:
        """A mapped tensor, whose samples are the slices along `dim`."""
        return _C._vmap_in(x, *self._level, dim)

    def expose(self, x: Tensor, dim: int = 0) -> Tensor:
        return _C._vmap_out(x, *self._level, dim)

    def maps(self, x: Tensor) -> bool:
        return _C._newest_level(x) == self._level


def dims_of(tree: Any, dims: Any) -> list[int | None]:
    """For each leaf. A number or None in `dims` stands for the whole part of the tree there."""
    from novatorch.utils import _pytree  # late, since utils builds on autograd

    if isinstance(tree, tuple) and isinstance(dims, list):
        dims = tuple(dims)
    if isinstance(tree, Tensor) and isinstance(dims, tuple) and len(dims) == 1:
        dims = dims[0]
    flat = _pytree._broadcast_to_and_flatten(dims, _pytree.tree_structure(tree))
    if flat is None or not all(dim is None or isinstance(dim, int) for dim in flat):
        raise ValueError(
            f"vmap: got the dims {dims}; pass ints or None, in the structure of the values"
        )
    return flat


class VmapInfo(NamedTuple):
    """What a rule of the user's is told about the level."""

    batch_size: int
    randomness: str


def newest_level(values: Any) -> Level | None:
    """Among those that the tensors in a tree are mapped in."""
    from novatorch.utils._pytree import tree_leaves

    levels = (_C._newest_level(x) for x in tree_leaves(values) if isinstance(x, Tensor))
    return max((level for level in levels if level[0]), default=None)


def call_rule(rule: Callable[..., Any], level: Level, arguments: tuple[Any, ...]) -> Any:
    """Calls `rule(info, in_dims, *arguments)` on all the samples of their newest level."""
    from novatorch.utils._pytree import tree_flatten, tree_map

    def dim_of(x: Any) -> int | None:
        return 0 if isinstance(x, Tensor) and _C._newest_level(x) == level else None

    exposed = tree_map(lambda x: x if dim_of(x) is None else _C._vmap_out(x, *level, 0), arguments)
    info = VmapInfo(level[1], _randomness.get(level, "error"))
    returned = rule(info, tree_map(dim_of, arguments), *exposed)
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError("vmap: a rule must return (output, out_dims)")
    leaves, form = tree_flatten(returned[0])
    pairs = zip(leaves, dims_of(*returned), strict=True)
    return form.unflatten(y if dim is None else _C._vmap_in(y, *level, dim) for y, dim in pairs)


def loop(
    function: Callable[..., Any], info: VmapInfo, in_dims: Any, *args: Any, **kwargs: Any
) -> Any:
    """The rule of a function that has none: it calls that for each sample."""
    from novatorch.utils._pytree import tree_map

    def sample(i: int) -> Any:
        return tree_map(lambda x, dim: x if dim is None else x[i], args, in_dims)

    def joined(*parts: Any) -> Any:
        return _C.stack(parts) if isinstance(parts[0], Tensor) else parts[0]

    result = tree_map(joined, *(function(*sample(i), **kwargs) for i in range(info.batch_size)))
    return result, tree_map(lambda y: 0 if isinstance(y, Tensor) else None, result)
