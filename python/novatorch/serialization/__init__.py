"""`save` and `load`, in PyTorch's checkpoint format. Loading never runs code from the file."""

from novatorch.serialization.allowed import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from novatorch.serialization.reading import load
from novatorch.serialization.writing import save

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]
