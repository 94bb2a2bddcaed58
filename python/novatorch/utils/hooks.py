"""Registering a hook in a table, and the handle that takes it out again."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, filterfalse
from typing import Any, Self

Table = dict[int, Any]

_ids = count()


class RemovableHandle:
    """Removes its hook on `remove()`, or at the end of a `with` block.

    `extra_dict` is one table or several that hold notes on the hook, under the same id.
    """

    extra_dicts: Sequence[Table] = ()

    def __init__(self, hooks_dict: Table, *, extra_dict: Table | list[Table] | None = None) -> None:
        self.hooks_dict = hooks_dict
        self.extra_dicts = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or ()
        # An unpickled table may hold ids that this process has yet to reach.
        self.id = next(filterfalse(hooks_dict.__contains__, _ids))

    def hooks_dict_ref(self) -> Table:
        return self.hooks_dict

    def remove(self) -> None:
        for table in self.hooks_dict, *self.extra_dicts:
            table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    hooks: Table, hook: Any, prepend: bool = False, notes: Sequence[tuple[Table, bool]] = ()
) -> RemovableHandle:
    """Puts a hook last, or first. Its id also goes into each table of `notes` whose flag is set."""
    handle = RemovableHandle(hooks, extra_dict=[table for table, is_set in notes if is_set])
    earlier = list(hooks) if prepend else []
    hooks[handle.id] = hook
    for key in earlier:
        hooks[key] = hooks.pop(key)
    for table in handle.extra_dicts:
        table[handle.id] = True
    return handle
