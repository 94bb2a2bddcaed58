"""Deep copies and pickles of tensors, in which those that overlapped still share their memory.

A tensor carries only its own values, so a row of a large matrix stays small. The copies of one
storage move into a storage of its full size only when two of them turn out to overlap.
"""

from __future__ import annotations

import bisect
import copy
import weakref
from typing import Any

from novatorch import _C
from novatorch._core._overrides import DisableTorchFunctionSubclass
from novatorch._core._tensor import Tensor
from novatorch._core._types import DTYPES
from novatorch.nn.parameter import Parameter

Placement = tuple[tuple[int, ...], tuple[int, ...], int]  # the shape, the strides and the offset


def placement_of(x: Tensor) -> Placement:
    return tuple(x.shape), x.stride(), x.storage_offset()


def view_in(memory: Tensor, dtype: Any, placement: Placement) -> Tensor:
    """A tensor over a vector of bytes."""
    usable = len(memory) - len(memory) % dtype.itemsize
    return memory[:usable].view(dtype).as_strided(*placement)


def _distinct(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Without the repetitions that `expand` added."""
    return x[tuple(slice(None) if stride else slice(1) for stride in strides)]


class _Family:
    """The copies of the tensors of one storage."""

    def __init__(self, size_bytes: int, source: Tensor | None = None) -> None:
        self._size_bytes = size_bytes
        self._source = source  # while it lives, no other storage gets its id
        self.memory: Tensor | None = None
        self._apart: list[tuple[int, int, Tensor, Placement]] = []  # sorted by their first byte

    def __reduce__(self) -> tuple[Any, ...]:
        return _Family, (self._size_bytes,)

    def add(self, twin: Tensor, placement: Placement) -> None:
        """Takes a copy that has memory of its own, and where its original lay."""
        if _C.numel(twin) == 0 or twin.is_meta:
            return
        shape, strides, offset = placement
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        start, end = offset * twin.itemsize, (last + 1) * twin.itemsize
        at = bisect.bisect(self._apart, start, key=lambda entry: entry[0])
        neighbours = self._apart[max(at - 1, 0) : at + 1]
        self._apart.insert(at, (start, end, twin, placement))
        if self.memory is None and any(start < other[1] and other[0] < end for other in neighbours):
            self.memory = _C.zeros(self._size_bytes, dtype=DTYPES["uint8"], device=twin.device)
        while self.memory is not None and self._apart:
            _, _, x, place = self._apart.pop()
            view = view_in(self.memory, x.dtype, place)
            _distinct(view, place[1]).copy_(_distinct(x.detach(), place[1]))
            x.data = view


_pickled_families: weakref.WeakValueDictionary[int, _Family] = weakref.WeakValueDictionary()


def _family_of(x: Tensor, families: Any, key: Any) -> _Family:
    """A pickler keeps each family alive, and writes it once, as it does any object."""
    family: _Family | None = families.get(key)
    if family is None or family._size_bytes != _C._storage_bytes(x):
        family = families[key] = _Family(_C._storage_bytes(x), x.detach())
    return family


def deep_copy(x: Tensor, memo: dict[Any, Any]) -> Any:
    with DisableTorchFunctionSubclass():
        if not x.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) support deepcopy; "
                "call detach() or clone()"
            )
        twin = memo[id(x)] = _C._make_subclass(type(x), x.detach().clone(), x.requires_grad)
        _family_of(x, memo, (_Family, _C._storage_id(x))).add(twin, placement_of(x))
        if x.grad is not None and not isinstance(x, Parameter):
            twin.grad = copy.deepcopy(x.grad, memo)
    vars(twin).update(copy.deepcopy(vars(x), memo))
    return twin


def _own_classes() -> dict[str, type]:
    """A pickle names these by a word, since under the alias their module is `torch`."""
    from novatorch.nn import Parameter

    return {"Tensor": Tensor, "Parameter": Parameter}


def _rebuild(
    cls: type | str,
    data: bytearray,
    description: tuple[Any, ...],
    family: _Family,
    place: Placement,
    attributes: Any = (),
) -> Any:
    dtype, device, requires_grad = description
    like = _C.empty_strided(place[0], place[1], dtype=dtype, device="meta")
    values = _C.empty_like(like, device=device)
    if data:
        values.copy_(_C.frombuffer(data, dtype=dtype).view(values.shape))
    cls = _own_classes()[cls] if isinstance(cls, str) else cls
    twin = _C._make_subclass(cls, values, requires_grad)
    with DisableTorchFunctionSubclass():
        family.add(twin, place)
    vars(twin).update(attributes)
    return twin


def reduce(x: Tensor) -> tuple[Any, ...]:
    with DisableTorchFunctionSubclass():
        data = bytearray() if x.is_meta else _C._to_bytes(x)
        family = _family_of(x, _pickled_families, _C._storage_id(x))
        description = x.dtype, x.device, x.requires_grad
        cls = type(x).__name__ if type(x) in _own_classes().values() else type(x)
        arguments = cls, data, description, family, placement_of(x)
    # A subclass that builds on this expects a pair, as in PyTorch. Only a third item allows cycles.
    if type(x).__reduce_ex__ is not Tensor.__reduce_ex__:
        return _rebuild, (*arguments, vars(x))
    return (_rebuild, arguments, vars(x)) if vars(x) else (_rebuild, arguments)
