"""What the constructors of layers share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from novatorch import empty
from novatorch.nn.parameter import Parameter


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    """A function that repeats one value n times, and makes a tuple of a sequence."""
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * n


_single, _pair, _triple, _quadruple = (_ntuple(n) for n in (1, 2, 3, 4))


def new_parameter(*shape: int, device: Any, dtype: Any) -> Parameter:
    """A parameter whose values `reset_parameters` has yet to give."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def optional_parameter(wanted: bool, *shape: int, device: Any, dtype: Any) -> Parameter | None:
    """The same, or None. Pass it to `register_parameter`, so that the name is one either way."""
    return new_parameter(*shape, device=device, dtype=dtype) if wanted else None


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strips a prefix, such as DistributedDataParallel's "module.", from the keys that have it."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for key in [key for key in metadata if key and f"{key}.".startswith(prefix)]:
        metadata[key[len(prefix) :]] = metadata.pop(key)
