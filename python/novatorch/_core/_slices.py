"""`vmap` calls a function once for each slice. These catch the ops for which that would show."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor


class Draws:
    """Watches the random ops of a mapped function, and applies `randomness` to them."""

    def __init__(self, randomness: str) -> None:
        self._randomness = randomness
        self._first_states: dict[int, tuple[Any, Any]] = {}

    def __call__(self, address: int, generator: Any) -> None:
        if self._randomness == "error":
            raise RuntimeError(
                "vmap: called random operation while in randomness error mode; pass "
                "randomness='different' or 'same'"
            )
        if self._randomness == "same" and address not in self._first_states:
            self._first_states[address] = generator, _C._generator_state(generator)
        if self._outer:
            self._outer(address, generator)

    def __enter__(self) -> None:
        """Starts a slice."""
        for generator, state in self._first_states.values():
            _C._generator_set_state(generator, *state)
        self._outer = _C._swap_draw_watcher(self)

    def __exit__(self, *exception: object) -> None:
        _C._swap_draw_watcher(self._outer)


class Writes:
    """Refuses a change that one slice after another makes to a tensor that is not mapped."""

    def __init__(self, mapped: Iterable[Tensor]) -> None:
        self._mapped = set(map(_C._storage_id, mapped))
        self._is_first = True
        self._written_by_first: dict[int, Tensor] = {}  # while one lives, its id is not used again
        self._before: dict[tuple[Any, ...], tuple[Tensor, bytearray]] = {}

    def __call__(self, x: Tensor) -> None:
        storage = _C._storage_id(x)
        if self._is_first:
            if storage not in self._mapped and not x.is_meta:
                self._written_by_first[storage] = x
        elif storage in self._written_by_first:
            place = storage, x.storage_offset(), x.shape, x.stride()
            if place not in self._before:
                self._before[place] = x, _C._to_bytes(x)
        if self._outer:
            self._outer(x)

    def __enter__(self) -> None:
        """Starts a slice."""
        self._outer = _C._swap_write_watcher(self)

    def __exit__(self, failure: object, *details: object) -> None:
        _C._swap_write_watcher(self._outer)
        self._is_first, before, self._before = False, self._before, {}
        if not failure and any(_C._to_bytes(x) != values for x, values in before.values()):
            raise RuntimeError(
                "vmap: the function changes a tensor that is not mapped in place, which would "
                "happen once for each slice; map that tensor too, or return the new values. A "
                "batch norm needs eval() or track_running_stats=False"
            )
