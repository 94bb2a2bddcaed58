"""What stands for a name of PyTorch that libraries import, and novatorch does not implement."""

from __future__ import annotations

from typing import Any, NoReturn


class Placeholder:
    """It can be subclassed, used in annotations and given to `isinstance`. A call raises."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        origin = next(base for base in cls.__mro__ if Placeholder in base.__bases__)
        raise NotImplementedError(
            f"novatorch does not have {origin.__module__}.{origin.__qualname__}: the name is only "
            "a placeholder, so that libraries that mention it can be imported"
        )


def make(module: str, name: str) -> type:
    """The placeholder for `module.name`."""
    return type(name, (Placeholder,), {"__module__": module})
