"""`vmap` over vectors of indices in one call, which is how models build attention masks.

A loop would call the function once for each query and key. Here it gets all the indices at once,
as tensors that broadcast against each other and allow only what means the same for one index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch._core._tensor import Tensor

_ELEMENTWISE = frozenset(
    "abs add and bitwise_and bitwise_not bitwise_or bitwise_xor bool clamp div eq float "  # noqa: SIM905
    "floor_divide floordiv ge gt int invert le logical_and logical_not logical_or logical_xor "
    "long lt maximum minimum mod mul ne neg or radd rand remainder rmul ror rsub rxor sub to "
    "truediv where xor".split()
)
_FACTORIES = "new_full", "new_ones", "new_tensor", "new_zeros"


class _NeedsLoop(BaseException):
    """It is no Exception, so that the mapped function does not catch it."""


class _Scalars(Tensor):
    """Stands for one number, and holds that number for each slice."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        with DisableTorchFunctionSubclass():
            if name == "__get__" and func.__self__.__name__ in ("device", "dtype"):
                return func(*args)
            if name in _FACTORIES and not _any_mapped([*args[1:], *kwargs.values()]):
                return func(*args, **kwargs)
            if name == "__getitem__" and not isinstance(args[0], cls):
                indices = args[1] if isinstance(args[1], tuple) else (args[1],)
                if len(indices) == args[0].ndim and all(map(_is_position, indices)):
                    return func(*args).as_subclass(cls)
            if name.strip("_") in _ELEMENTWISE and name.count("__") == 2 * name.endswith("_"):
                like = next(x for x in (*args, *kwargs.values()) if isinstance(x, cls))
                named = {key: _operand(value, like) for key, value in kwargs.items()}
                if "out" not in named and (name != "where" or len(args) > 1):
                    return func(*(_operand(x, like) for x in args), **named).as_subclass(cls)
        raise _NeedsLoop


def _any_mapped(values: Sequence[Any]) -> bool:
    return any(
        _any_mapped(x) if isinstance(x, list | tuple) else isinstance(x, _Scalars) for x in values
    )


def _is_position(index: Any) -> bool:
    if not isinstance(index, Tensor):
        return type(index) is int
    return index.dtype._name in ("int32", "int64") and (type(index) is _Scalars or index.ndim == 0)


def _operand(value: Any, like: Tensor) -> Any:
    """A plain tensor gets a dimension too, so that dtypes combine as they do between scalars."""
    if isinstance(value, _Scalars) or not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise _NeedsLoop
    return value.to(like.device)[None]


def map_at_once(
    func: Callable[..., Any], args: Sequence[Tensor], levels: Sequence[Sequence[Any]]
) -> Tensor | None:
    """The result of nested vmaps, or None if it needs the loop.

    `levels` holds the `in_dims` of each, from the outermost. The arguments are vectors.
    """
    order = [[at for at, dim in enumerate(dims) if dim == 0] for dims in levels]
    is_plain = all(len(dims) == len(args) == dims.count(None) + 1 for dims in levels)
    if not is_plain or sorted(order) != [[at] for at in range(len(args))]:
        return None
    sizes = [len(args[at]) for (at,) in order]
    spread = list(args)
    for level, (at,) in enumerate(order):
        spread[at] = (
            args[at].view(sizes[level], *[1] * (len(order) - level - 1)).as_subclass(_Scalars)
        )
    try:
        result = func(*spread)
    except _NeedsLoop:
        return None
    if type(result) is not _Scalars:
        return None
    with DisableTorchFunctionSubclass():
        return result.as_subclass(Tensor).expand(sizes).clone()
