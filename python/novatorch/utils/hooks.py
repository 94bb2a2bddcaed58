"""Registering a hook in a dict, and the handle that takes it out again."""

from __future__ import annotations

from itertools import count
from typing import Any, Self

_ids = count()


class RemovableHandle:
    """Removes its hook on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks_dict: dict[int, Any]) -> None:
        self.hooks_dict = hooks_dict
        # An unpickled dict may hold ids that this process has yet to reach.
        self.id = next(number for number in _ids if number not in hooks_dict)

    def remove(self) -> None:
        self.hooks_dict.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(hooks: dict[int, Any], hook: Any, prepend: bool = False) -> RemovableHandle:
    """Put a hook last, or first."""
    handle = RemovableHandle(hooks)
    earlier = list(hooks) if prepend else []
    hooks[handle.id] = hook
    for key in earlier:
        hooks[key] = hooks.pop(key)
    return handle
