"""Joins items into batches, and walks the containers that batches are made of."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import novatorch
from novatorch import Tensor


def _is_numeric_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")  # if it was never imported, nothing is an array
    return bool(
        numpy and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc"
    )


def _is_container(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _mapping_like(original: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    if type(original) is dict or not isinstance(original, MutableMapping):
        return entries
    rebuilt = copy.copy(original)
    rebuilt.update(entries)
    return rebuilt


def _sequence_like(original: Sequence[Any], items: list[Any]) -> Any:
    """A named tuple or a list keeps its class. Others become lists, as tuples do in PyTorch."""
    if isinstance(original, list) and type(original) is not list:
        rebuilt = copy.copy(original)
        rebuilt[:] = items
        return rebuilt
    return type(original)(*items) if hasattr(original, "_fields") else items


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to all that `value` holds inside mappings and sequences."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return _mapping_like(value, {key: map_leaves(function, v) for key, v in value.items()})
    if _is_container(value):
        items = [map_leaves(function, item) for item in value]
        return tuple(items) if type(value) is tuple else _sequence_like(value, items)
    return function(value)


def _convert_leaf(value: Any) -> Any:
    return novatorch.as_tensor(value) if _is_numeric_array(value) else value


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in one item into tensors."""
    converted = map_leaves(_convert_leaf, data)
    return list(converted) if type(converted) is tuple else converted


def _check_alike(what: str, values: list[Any]) -> None:
    for position, value in enumerate(values):
        if value != values[0]:
            raise RuntimeError(
                f"default_collate: item 0 of the batch has {what} {values[0]} but item {position} "
                f"has {value}; make them of equal size, or pass a collate_fn that pads them"
            )


def _stack(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    try:
        if isinstance(batch[0], Tensor):
            return novatorch.stack(list(batch))
        return novatorch.from_numpy(sys.modules["numpy"].array(batch))
    except (RuntimeError, ValueError):
        _check_alike("shape", [list(getattr(item, "shape", ())) for item in batch])
        raise


def _collate_numbers(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    return novatorch.tensor(batch, dtype=novatorch.float64 if isinstance(batch[0], float) else None)


def _collate_texts(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Sequence[Any]:
    return batch


# Programs add their own types. NumPy's are not listed, since that would import it.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: _stack,
    float: _collate_numbers,
    int: _collate_numbers,
    str: _collate_texts,
    bytes: _collate_texts,
}


def collate(
    batch: Sequence[Any], *, collate_fn_map: dict[Any, Callable[..., Any]] | None = None
) -> Any:
    """Joins items by the function for their type or for a base of it, through any containers."""
    first, by_type = batch[0], collate_fn_map or {}
    if type(first) in by_type:
        return by_type[type(first)](batch, collate_fn_map=by_type)
    for kind, function in by_type.items():
        if isinstance(first, kind):
            return function(batch, collate_fn_map=by_type)
    if _is_numeric_array(first):
        return _stack(batch)
    if isinstance(first, Mapping):
        columns = {
            key: collate([item[key] for item in batch], collate_fn_map=by_type) for key in first
        }
        return _mapping_like(first, columns)
    if _is_container(first):
        _check_alike("length", list(map(len, batch)))
        parts = [collate(part, collate_fn_map=by_type) for part in zip(*batch, strict=True)]
        return _sequence_like(first, parts)
    raise TypeError(
        f"default_collate: got an item of {type(first)}; a batch must hold tensors, numeric "
        "arrays, numbers, strings, dicts or lists. Convert it (an image with ToTensor), "
        "or pass a collate_fn"
    )


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, through any containers."""
    return collate(batch, collate_fn_map=default_collate_fn_map)
